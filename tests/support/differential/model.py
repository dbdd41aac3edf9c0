"""The description of a generated project."""

from dataclasses import dataclass, field


@dataclass
class Act:
    """What a test or its own fixture does on each attempt, in the steps of trouble.py."""

    steps: tuple[str, ...]
    rank: int | None = None  # None for every rank


@dataclass
class Function:
    """A test function or method. Counts and parameters make several tests of it."""

    name: str
    node_id: str
    in_unittest: bool
    counts: tuple[int, ...] = ()
    has_parameters: bool = False
    decorators: list[str] = field(default_factory=list)
    patches: list[str] = field(default_factory=list)  # statements
    acts: dict[str, Act] = field(default_factory=dict)  # by phase: setup, call or teardown

    def has(self, decorator):
        return any(decorator in text for text in self.decorators)

    def is_within(self, node_id):
        return f"{self.node_id}::".startswith(f"{node_id}::")


@dataclass
class Group:
    """Neighbouring functions of a file: a class, or without a name the top level."""

    name: str
    node_id: str
    is_unittest: bool
    functions: list[Function]
    decorators: list[str] = field(default_factory=list)
    methods: dict[str, str] = field(default_factory=dict)  # unittest's own, each with its one statement


@dataclass
class File:
    """A test module."""

    path: str
    groups: list[Group]
    preamble: list[str] = field(default_factory=list)

    @property
    def functions(self):
        return [function for group in self.groups for function in group.functions]

    @property
    def conftest(self):
        return f"{self.path.rpartition('/')[0]}/conftest.py"


@dataclass
class Plan:
    """A whole project, with its accelci.yml."""

    devices: int
    files: list[File]
    nproc: int = 0  # of the suite
    spread: bool = True
    retries: int = 0  # of the suite; a project has these or pytest-rerunfailures
    plugins: dict[str, str] = field(default_factory=dict)  # entry point, to the name that `-p` gets
    options: list[str] = field(default_factory=list)
    known_failures: list[str] = field(default_factory=list)
    conftests: dict[str, list[str]] = field(default_factory=dict)  # fixtures, by path
    hooks: dict[str, str] = field(default_factory=dict)  # of the top conftest.py, by name
    ordered: list[str] = field(default_factory=list)  # the functions that pytest-order places
    features: list[str] = field(default_factory=list)

    @property
    def functions(self):
        return [function for file in self.files for function in file.functions]
