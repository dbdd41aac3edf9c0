"""The `steps:` sections of accelci.yml: workflow steps that run around the tests."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

Text = Annotated[str, Meta(min_length=1)]
StepId = Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_-]*$", max_length=99)]
Access = Literal["none", "read", "write"]  # in rising order
Stage = Literal["before", "after"]
STAGES: tuple[Stage, ...] = ("before", "after")


class Step(Struct, rename="kebab", forbid_unknown_fields=True, kw_only=True, omit_defaults=True):
    """A step, as in a workflow. Give one of `uses` and `run`."""

    id: StepId | None = None
    name: str = ""
    condition: str = field(default="", name="if")
    uses: Text | None = None
    run: Text | None = None
    shell: Text | None = None
    working_directory: Text | None = None
    inputs: dict[Text, str | None] = field(default={}, name="with")
    env: dict[Text, str | None] = {}
    continue_on_error: Text | None = None
    timeout_minutes: Text | None = None


class Steps(Struct, rename="kebab", forbid_unknown_fields=True, kw_only=True, omit_defaults=True):
    """Workflow steps of your own, in the test jobs."""

    before: Annotated[list[Step], Meta(description="Steps between the checkout and `setup`.")] = []
    after: Annotated[list[Step], Meta(description="Steps after the tests.")] = []
    permissions: Annotated[
        dict[Text, Access], Meta(description="What the job's token needs besides `contents: read`.")
    ] = {}
    credentials: Annotated[
        list[Text], Meta(description="Credentials that the steps export, and that tests may read.")
    ] = []

    @property
    def is_empty(self) -> bool:
        return not (self.before or self.after)

    def around(self, inner: "Steps | None") -> "Steps":
        """Combine the top level's steps with a target's, which run closer to the tests."""
        inner = inner or Steps()
        return Steps(
            before=self.before + inner.before,
            after=inner.after + self.after,
            permissions=self.permissions | inner.permissions,
            credentials=self.credentials + inner.credentials,
        )
