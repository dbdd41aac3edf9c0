"""The process tree: zygote, gang parent and ranks."""
