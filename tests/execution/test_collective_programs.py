import ast

from collective_programs import run_programs
from support.collective_programs.generator import FAULTS, Launch, generate
from support.collective_programs.source import source_of

# Chosen for their features. `python tests/collective_programs.py --seed N --programs 1` repeats one.
SEEDS = [1, 3, 15, 19, 30, 39, 43, 67, 68, 89, 111, 185, 270, 369, 406, 494]


def test_a_planted_fault_fails_its_program_and_a_sound_one_passes(tmp_path):
    reports = run_programs(SEEDS, tmp_path, devices=16)
    assert [str(report) for report in reports if report.is_wrong] == []


def test_the_sample_has_every_fault_and_every_launch():
    programs = [generate(seed) for seed in SEEDS]
    assert {program.fault for program in programs} == {"", *FAULTS}
    assert {program.launch for program in programs} == set(Launch)


def test_a_seed_always_gives_the_same_valid_python():
    for seed in range(200):
        assert ast.dump(ast.parse(source_of(generate(seed)))) == ast.dump(
            ast.parse(source_of(generate(seed)))
        )
