"""A suite finds the arguments, variables and ports that its own command would have given it."""

from support.suites import pytest_in


def test_variables_expand_in_arguments_also_those_of_setup_and_null_unsets(project):
    project.env |= {"PYTHONDONTWRITEBYTECODE": "1", "TOP": "1", "OWN": "1", "KEPT": "1"}
    project.tests(
        """
        def test_one_chosen():
            assert not {"TOP", "OWN", "PYTHONUNBUFFERED"} & set(os.environ)
            assert [os.environ[name] for name in ("KEPT", "BLANK", "NODE_RANK")] == ["1", "", "0"]
        def test_other(): assert 0
        """
    )
    project.script("assert sys.argv[1:] == ['made.txt', 'cpu', '$HOME']")
    project.write(
        "accelci.yml",
        """
        setup: export PATTERN='one and chosen'; touch made.txt
        env: {NODE_RANK: '0', TOP: null, PYTHONUNBUFFERED: ~}
        targets: {cpu: {runs-on: any, devices: 1}}
        suites:
          unit:
            pytest: test_it.py -k "$PATTERN" ${EXTRA:-}
            nproc: 1
            env:
              OWN: null
              BLANK:
          loop: {script: "script.py *.txt $ACCELCI_BACKEND '$HOME'", nproc: 1}
          elsewhere: {script: script.py $UNSET, nproc: 1, backends: [npu]}
        """,
    )
    outcomes = project.run("--setup").outcomes
    assert outcomes == {"test_one_chosen": "passed", "loop": "passed", "elsewhere": "not-run"}


def test_a_variable_that_is_not_set_is_refused(project):
    project.tests("def test_it(): ...")
    project.configure(unit={"pytest": "$FOLDER", "nproc": 1})
    run = project.run()
    assert run.code == 2
    assert "$FOLDER" in run.output


def test_a_launcher_that_repeats_argv_runs_the_same_test_on_its_other_rank(project):
    project.tests(
        """
        import subprocess
        class TestFit:
            @pytest.mark.parametrize("strategy", ["a b", "broken", "c::d"])
            def test_fit(self, strategy):
                if "OTHER_RANK" in os.environ:
                    assert os.environ["OTHER_RANK"] == strategy != "broken"
                else:
                    env = {**os.environ, "OTHER_RANK": strategy}
                    subprocess.run([sys.executable, *sys.argv], env=env, check=True)
        """,
        "fit/test_it.py",
    )
    project.configure(unit={"pytest": "fit -k fit", "nproc": 2, "find-culprits": False})
    assert [case.outcome.value for case in project.run().result.cases] == ["passed", "failed", "passed"]


def test_a_bare_pytest_keeps_its_empty_argv_unless_each_test_is_isolated(project):
    project.tests("def test_it(): assert sys.argv[1:] == []", "bare/test_it.py")
    project.tests(
        """
        ran = []
        def check(name):
            ran.append(name)
            assert (ran, sys.argv[1:]) == ([name], [f"{__file__}::{name}"])
        def test_a(): check("test_a")
        def test_b(): check("test_b")
        @pytest.mark.nproc(2)
        def test_c(): check("test_c")
        @pytest.mark.nproc(2)
        def test_d(): check("test_d")
        """,
        "alone/test_it.py",
    )
    common = {"pytest": "", "nproc": 2}
    project.configure(
        bare={"working-directory": "bare", **common},
        alone={"working-directory": "alone", "isolate": "test", **common},
    )
    assert list(project.run().outcomes.values()) == ["passed"] * 5


def test_a_variable_that_is_set_before_torch_is_imported_takes_effect(project):
    early = "import os\nos.environ['TORCH_DISTRIBUTED_DEBUG'] = 'INFO'\n"
    check = "from torch.distributed import get_debug_level\nlevel = get_debug_level().name\n"
    project.write("early.py", f"{early}{check}assert level == 'INFO'")
    project.write("late.py", f"import torch\n{early}{check}assert level == 'OFF'")
    project.write(
        "other.py", "import os\nos.environ['PATH'] += ':/opt'\nos.environ['DATA'] = '1'\nimport torch"
    )
    project.write("unit/conftest.py", early)
    project.write("unit/test_it.py", f"{check}def test_it(): assert level == 'INFO'")
    scripts = {name: {"script": f"{name}.py", "nproc": 1} for name in ("early", "late", "other")}
    project.configure(unit=pytest_in("unit", nproc=1), **scripts)
    run = project.run()
    assert list(run.outcomes.values()) == ["passed"] * 4
    assert sorted(fault.cause.split("'")[1] for fault in run.result.faults) == ["early", "unit"]


def test_scripts_that_name_one_port_run_side_by_side(project):
    finish = "\ntotal = torch.ones(1)\ndist.all_reduce(total)\nassert total.item() == 2"
    project.script(f"os.environ['MASTER_PORT'] = '12355'\ndist.init_process_group('gloo'){finish}", "a.py")
    project.script(
        f"dist.init_process_group('gloo', 'tcp://localhost:12355', rank=rank, world_size=2){finish}", "b.py"
    )
    project.configure(
        4,
        a={"script": "a.py", "nproc": 2},
        b={"script": "b.py", "nproc": 2},
        cold={"script": "a.py", "nproc": 2, "warm": False},
    )
    assert list(project.run().outcomes.values()) == ["passed"] * 3


SELF_STARTED = """
    def meet(rank, default):
        if default:
            os.environ.setdefault("MASTER_ADDR", "localhost")
            assert os.environ.setdefault("MASTER_PORT", default) == default
        dist.init_process_group("gloo", rank=rank, world_size=2)
        assert os.environ["MASTER_PORT"] == (default or os.environ["ACCELCI_PORT"])
        dist.barrier()

    @pytest.mark.parametrize("how", ["delenv", "pop", "clear"])
    def test_removes_the_address(how, monkeypatch):
        from unittest import mock
        if how == "delenv":
            monkeypatch.delenv("MASTER_ADDR", raising=False)
        with mock.patch.dict(os.environ, clear=how == "clear"):
            if how == "pop":
                os.environ.pop("MASTER_ADDR", None)
            with pytest.raises(ValueError, match="MASTER_ADDR"):
                dist.init_process_group("gloo", rank=0, world_size=1)

    @pytest.mark.parametrize("default", ["", "12399"])
    def test_starts_ranks(default):
        torch.multiprocessing.start_processes(meet, [default], 2, start_method="fork")

    @pytest.mark.nproc(2)
    def test_is_a_rank(rank):
        assert (os.environ["MASTER_ADDR"], os.environ["RANK"]) == ("127.0.0.1", str(rank))
        assert os.environ["MASTER_PORT"] == os.environ["ACCELCI_PORT"]
"""
NO_CLUSTER = """
    import os
    def test_sees_no_cluster():
        assert not {"MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE", "SLURM_NTASKS"} & set(os.environ)
"""


def test_only_ranks_get_an_address_and_it_is_never_that_of_the_hosts_own_launcher(project):
    project.env |= {"MASTER_ADDR": "master-0.invalid", "MASTER_PORT": "23456", "SLURM_NTASKS": "8"}
    project.env |= {"RANK": "3", "WORLD_SIZE": "8"}
    project.tests(SELF_STARTED, "test_ranks.py")
    project.write("test_cluster.py", NO_CLUSTER)
    shell = 'test "$MASTER_PORT" = "$ACCELCI_PORT"; PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest test_cluster.py'
    project.configure(unit=pytest_in(".", nproc=2), shell={"run": shell, "nproc": 1})
    assert list(project.run().outcomes.values()) == ["passed"] * 8
    shown = project.accelci("exec", "-n", 1, "--", "sh", "-c", "echo $MASTER_ADDR $RANK $SLURM_NTASKS")
    assert shown.output.split() == ["127.0.0.1"]


def test_a_gang_that_purges_its_compile_caches_leaves_those_of_another(project, tmp_path):
    project.env |= {"TMPDIR": str(tmp_path), "HOME": str(tmp_path)}
    project.script(
        """
        import getpass, shutil
        from torch.utils.cpp_extension import _get_build_directory, get_default_build_root

        def meet(step):
            Path(f"{step}-{sys.argv[1]}").touch()
            while len(list(Path().glob(f"{step}-*"))) < 2:
                time.sleep(0.01)

        inductor = os.environ["TORCHINDUCTOR_CACHE_DIR"] or Path.home() / f"torchinductor_{getpass.getuser()}"
        triton = Path(os.environ.get("TRITON_HOME", Path.home()), ".triton")
        folders = [Path(inductor), triton, Path(_get_build_directory("fused", False))]
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
        meet("filled")
        if sys.argv[1] == "purges":
            for folder in (inductor, triton, get_default_build_root()):
                shutil.rmtree(folder)
        meet("purged")
        assert [folder.exists() for folder in folders] == [sys.argv[1] == "keeps"] * 3
        """
    )
    common = {"nproc": 1, "env": {"TORCHINDUCTOR_CACHE_DIR": ""}}
    project.configure(**{name: {"script": f"script.py {name}", **common} for name in ("purges", "keeps")})
    assert project.run().outcomes == {"purges": "passed", "keeps": "passed"}
