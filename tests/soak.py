"""A seeded chaos soak: several accelci processes share one simulated host while things go wrong.

    python tests/soak.py [--faults 1000] [--seed 1]

It fails on a surviving process, a stuck or doubled lease, a false green or red, a lost result, a test that
is blamed for the host, or if no job was green. The host is healthy at first, while most jobs have one fault
or none, since only those can show a false green. Then every job has many, and so has the host. Throughout,
its driver frees memory late, and keeps the collective library busy after a kill. The seed fixes which faults
are planned; how they interleave is up to the machine.
"""

import argparse
import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.hosts import SimulatedHost
from support.project import Project, wait_until

from accelci import backends
from accelci.host.leases import LeaseQueue
from accelci.results import FAILING, Outcome, Verdict

DEVICES = 8
JOBS_AT_ONCE = 3
FATAL = ["raise", "kill", "segfault", "exit", "stop", "kill gang parent", "late error", "stuck kernel"]
SURVIVABLE = ["detach", "detach stubborn"]
MIXED = [*FATAL, *FATAL[:4], *SURVIVABLE, "detach", "", ""]
ON_THE_JOB = [None] * 5 + ["kill supervisor"] * 2 + ["cancel"]
ON_THE_HOST = ["tool hangs", "tool fails", "tool is slow", "device turns bad"]
DRIVER_SECONDS = 0.5  # for which it holds what an ended process had
# The kinds of job that take turns on the healthy host, and what the one fault of each is drawn from.
KINDS = ["no fault", "one fatal fault", "one survivable fault", "many faults", "one fatal fault"]
ONE_OF = {"no fault": [""], "one fatal fault": FATAL, "one survivable fault": SURVIVABLE}

# Each rank locks its real device in a way that owes nothing to accelci, and passes that on to its children.
CHAOS = """
    import ctypes, fcntl, os, signal, subprocess, time
    import simulated_runtime, torch, torch.distributed as dist

    RECORD = os.environ["RECORD"]
    held = []

    def note(name, text):
        with open(name, "a") as file:
            file.write(text + "\\n")

    def act(name, fault, victim):
        rank = dist.get_rank()
        torch.cuda.set_device(rank)
        if not held:
            if os.environ["FILLS"]:
                simulated_runtime.fill(rank, 0.6)
            held.append(os.open(f"{RECORD}/device-{simulated_runtime.visible()[rank]}", os.O_CREAT))
            try:
                fcntl.flock(held[0], fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                note(f"{RECORD}/doubled", name)
        dist.all_reduce(tensor := torch.ones(1, device="cuda"))
        if fault and rank == victim:
            note(f"{RECORD}/faults", fault)
            if fault == "raise": raise RuntimeError("injected")
            if fault == "kill": os.kill(os.getpid(), signal.SIGKILL)
            if fault == "segfault": ctypes.string_at(0)
            if fault == "exit": os._exit(3)
            if fault == "stop": os.kill(os.getpid(), signal.SIGSTOP); time.sleep(600)
            if fault == "kill gang parent": os.kill(os.getppid(), signal.SIGKILL); time.sleep(600)
            if fault == "stuck kernel": simulated_runtime.launch("endless", tensor); raise KeyError
            if fault == "late error": simulated_runtime.launch("assert", tensor)
        if fault.startswith("detach") and rank == victim:
            trap = "trap '' TERM;" if fault == "detach stubborn" else ""
            subprocess.run(["sh", "-c", trap + "setsid sleep 600 &"], pass_fds=held)
        dist.barrier()
        note("completed", f"{name} {rank}")
"""


class Soak:
    """Runs the jobs. Owns the simulated host, and the record of faults, exit codes and problems."""

    def __init__(self, root, seed, tests_per_job):
        self.root, self.seed, self.tests_per_job = root, seed, tests_per_job
        self.host = SimulatedHost("cuda", DEVICES, root / "host")
        self.host.misbehave(lingers=DRIVER_SECONDS, frees_late=DRIVER_SECONDS)
        self.problems, self.projects, self.codes = [], [], []
        self.host_faults_begun, self.host_faults_ended = [], []
        (root / "faults").touch()
        self.env = self.host.env | {
            "RECORD": str(root),
            "ACCELCI_LOCK_DIR": str(root / "leases"),
            "ACCELCI_TOOL_TIMEOUT": "8",
            "XDG_CACHE_HOME": str(root / "cache"),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }
        # Only one turns bad, since a test under which a second does so counts as the cause.
        self.frail = backends.load("cuda").discover(os.environ | self.env)[seed % DEVICES]

    def faults(self):
        return Counter((self.root / "faults").read_text().splitlines())

    def note(self, fault):
        with (self.root / "faults").open("a") as file:
            file.write(fault + "\n")

    def plan_faults(self, kind, chance):
        """One per test, or an empty string."""
        if kind == "many faults":
            return chance.choices(MIXED, k=self.tests_per_job)
        faults = [""] * self.tests_per_job
        faults[chance.randrange(len(faults))] = chance.choice(ONE_OF[kind])
        return faults

    def write_project(self, number, faults, chance):
        project = Project(self.root / f"job-{number}")
        project.env |= self.env | {"FILLS": "1" * (number % 3 == 1)}
        if project.env["FILLS"]:
            self.note("late-freed memory")
        project.backend = "cuda"
        project.write("chaos.py", CHAOS)
        project.write(
            "one.py", "import chaos, sys\nchaos.dist.init_process_group('nccl')\nchaos.act(*sys.argv[1:], 0)"
        )
        plan, functions, scripts = {}, [], {}
        for n, fault in enumerate(faults):
            name, width = f"test_{n}", chance.choice([1, 2, 2, 3])
            plan[name] = (fault, width)
            if n % 4 == 0:
                timeout = 4 if fault == "stop" else 120
                scripts[name] = {"script": f"one.py {name} '{fault}'", "nproc": width, "timeout": timeout}
            else:
                limit = "@pytest.mark.timeout(0.5)\n" * (fault == "stop")
                call = f"chaos.act({name!r}, {fault!r}, {chance.randrange(width)})"
                functions.append(f"{limit}@pytest.mark.nproc({width})\ndef {name}(): {call}\n")
        project.write("test_it.py", "import chaos, pytest\n" + "".join(functions))
        project.configure(4, ranks={"pytest": "test_it.py"}, **scripts)
        return project, plan

    def job(self, number, kind, outside_faults):
        chance = random.Random(f"{self.seed} {number}")
        project, plan = self.write_project(number, self.plan_faults(kind, chance), chance)
        self.projects.append(project)
        ended_before = len(self.host_faults_ended)
        process = project.start("run", "--target", "cuda", "--python", sys.executable)
        if fault := kind == "many faults" and chance.choice(outside_faults):
            time.sleep(chance.uniform(0.2, self.tests_per_job / 2))
            self.inject(fault, process, chance)
        run = project.finish(process)
        self.codes.append((kind, run.code))
        problems = judge(project, plan, run, host_was_healthy=len(self.host_faults_begun) == ended_before)
        self.problems += [f"job {number}, with {kind}: {text}\n{run.output[-1500:]}" for text in problems]

    def inject(self, fault, process, chance):
        if process.poll() is not None:
            return
        self.note(fault)
        if fault in ("kill supervisor", "cancel"):
            process.send_signal(signal.SIGKILL if fault == "kill supervisor" else signal.SIGTERM)
        else:
            self.host_faults_begun.append(fault)
            self.break_host(fault, chance)
            self.host_faults_ended.append(fault)

    def break_host(self, fault, chance):
        if fault == "device turns bad":
            self.host.set_health(self.frail.id, "sick")
            time.sleep(3)
            self.reset(self.frail)
        elif fault == "tool is slow":
            self.host.misbehave(tool_seconds=chance.uniform(1, 4))
            time.sleep(5)
            self.host.misbehave(tool_seconds=0)
        else:
            self.host.break_tool("hang" if fault == "tool hangs" else "exit")
            time.sleep(0.5)
            self.host.break_tool(None)

    def reset(self, device):
        """As on hardware, a reset waits until nobody uses the device."""
        queue = LeaseQueue(self.env, 0, print)
        lease = wait_until(lambda: queue.try_lease([device], 1, lambda free: free or None, "reset"), 300)
        self.host.set_health(device.id, "ok")
        lease.release()

    def run(self, wanted):
        on_healthy_host = max(len(KINDS), wanted // 20)
        numbers = itertools.count(on_healthy_host)

        def take_turn(number):
            if not self.problems:
                self.job(number, KINDS[number % len(KINDS)], ON_THE_JOB)

        def keep_going(_):
            while self.faults().total() < wanted and not self.problems:
                if (number := next(numbers)) > 10 * wanted:
                    self.problems.append("the jobs do not reach their faults")
                self.job(number, "many faults", ON_THE_JOB + ON_THE_HOST)

        with ThreadPoolExecutor(JOBS_AT_ONCE) as pool:
            list(pool.map(take_turn, range(on_healthy_host)))
            list(pool.map(keep_going, range(JOBS_AT_ONCE)))
        wait_until(lambda: not any(project.survivors() for project in self.projects), 15)
        whole_host = [sys.executable, "-m", "accelci", "exec", f"-n{DEVICES}", "--lease-timeout=0", "true"]
        if subprocess.run(whole_host, env=os.environ | self.env).returncode:
            self.problems.append("a lease is stuck")
        if (self.root / "doubled").exists():
            self.problems.append("a device had two holders")
        if not any(code == 0 for _, code in self.codes):
            self.problems.append("no job was green")
        return self.problems


def judge(project, plan, run, host_was_healthy):
    signalled = run.code in (-signal.SIGKILL, -signal.SIGTERM, 128 + signal.SIGTERM)
    if not signalled and project.survivors():
        yield f"processes survived: {project.survivors()}"
    if run.result is None:
        yield from [] if signalled else ["no results"]
        return
    completed = project.path / "completed"
    finished_ranks = set(completed.read_text().splitlines()) if completed.exists() else set()
    verdict = run.result.verdict()
    if (run.code == 0 or verdict is Verdict.PASSED) and set(run.outcomes.values()) != {"passed"}:
        yield "green without every test passing"
    if verdict in (Verdict.PASSED, Verdict.FAILED) and sorted(run.outcomes) != sorted(plan):
        yield f"results were lost or invented: {set(plan) ^ set(run.outcomes)}"
    if len(run.outcomes) != len(run.result.cases):
        yield "a test has two results"
    for name in run.outcomes.keys() & plan.keys():
        (_, width), outcome = plan[name], run.case(name).outcome
        if outcome is Outcome.PASSED and not all(f"{name} {rank}" in finished_ranks for rank in range(width)):
            yield f"{name} is green, but did not finish on every rank"
    for name, outcome in run.outcomes.items():
        is_blamed = Outcome(outcome) in {*FAILING, Outcome.FLAKY}
        if is_blamed and plan.get(name, ("",))[0] not in FATAL:
            yield f"{name} is blamed for the host: {[failure.message for failure in run.case(name).failures]}"
        if outcome == "passed" and plan[name][0] in FATAL:
            yield f"{name} is green, with the fault '{plan[name][0]}'"
    if not signalled and (host_was_healthy or not run.result.faults):
        yield from judge_undisturbed(plan, run)


def judge_undisturbed(plan, run):
    """With no fault from outside, the plan decides every outcome and the exit code."""
    for name, (fault, _) in plan.items():
        expected = ("failed", "timed-out") if fault in FATAL else ("passed",)
        expected = ("infrastructure",) if fault == "kill gang parent" else expected
        if (outcome := run.outcomes.get(name, "without a result")) not in expected:
            yield f"{name}, with the fault '{fault}', is {outcome}"
    faults = {fault for fault, _ in plan.values()}
    lost_a_gang_parent = "kill gang parent" in faults
    if any(fault.fatal for fault in run.result.faults) != lost_a_gang_parent:
        yield f"the faults {sorted(faults)} were reported as {run.result.faults}"
    code = 3 if lost_a_gang_parent else 1 if faults.intersection(FATAL) else 0
    if run.code != code:
        yield f"the exit code is {run.code}, not {code}"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as root:
        soak = Soak(Path(root), options.seed, tests_per_job=min(20, options.faults // 2))
        problems = soak.run(options.faults)
        faults = soak.faults()
    print(f"{faults.total()} faults in {len(soak.projects)} jobs and {time.monotonic() - start:.0f} s")
    print(f"by kind: {dict(faults)}")
    for (kind, code), count in sorted(Counter(soak.codes).items()):
        print(f"jobs with {kind} and exit code {code}: {count}")
    print(
        "\n".join(problems)
        or "no survivor, stuck or doubled lease, wrong verdict, lost result or wrong blame"
    )
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
