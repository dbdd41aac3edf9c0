"""Ranks get the settings that torchrun would give them."""


def test_ranks_get_torchruns_error_handling_unless_it_is_set(project):
    project.write("it.py", "import os, sys\nassert os.environ[sys.argv[1]] == sys.argv[2]")
    name = "TORCH_NCCL_ASYNC_ERROR_HANDLING"
    project.configure(
        default={"script": f"it.py {name} 1", "nproc": 1},
        chosen={"script": f"it.py {name} 0", "nproc": 1, "env": {name: "0"}},
    )
    assert project.run().code == 0
