"""What the action's steps do on GitHub."""
