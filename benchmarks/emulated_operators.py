"""Compares the emulated device with the CPU on the operators of torch's OpInfo database, in float32.

    accelci exec --backend npu --emulate -n 2 -- python benchmarks/emulated_operators.py

Each operator is `same`, `unsupported` (the emulator named a gap), `refused` (it raised another error) or
`wrong`. The exit code is 1 if any is refused or wrong.
"""

import argparse
import collections
import itertools
import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

from accelci.worker.emulation.gaps import NotEmulated

# Their results hold whatever was in memory, so only shapes and dtypes are compared.
UNINITIALISED = {
    *("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"),
    *("resize_", "resize_as_"),
}
# The arguments that torch wants on the CPU for any device, by position after the input.
STAY_ON_CPU = {"tensor_split": 0}


def copied(value, device):
    """Copy a sample's value to a device, with its strides and all of its storage."""
    if isinstance(value, str | torch.device) and str(value) == "cpu":
        return device
    if not isinstance(value, torch.Tensor):
        return value
    if value.layout != torch.strided:
        return value.detach().to(device, copy=True).requires_grad_(value.requires_grad)
    whole = torch.empty(0, dtype=value.dtype).set_(value.untyped_storage()).to(device, copy=True)
    copy = whole.as_strided(value.shape, value.stride(), value.storage_offset()).detach()
    return copy.requires_grad_(value.requires_grad)


def evaluate(op, sample, device, all_forms):
    """Return an operator's outputs, followed by the gradients of its inputs."""
    first, values, keywords = tree_map(
        lambda value: value if isinstance(value, torch.Size) else copied(value, device),
        (sample.input, list(sample.args), sample.kwargs),
        is_leaf=lambda value: isinstance(value, torch.Size),
    )
    if op.name in STAY_ON_CPU and values:
        values[STAY_ON_CPU[op.name]] = sample.args[STAY_ON_CPU[op.name]]
    torch.manual_seed(0)
    result = op(first, *values, **keywords)
    outputs = tree_leaves(result) + (other_forms(op, result, first, values, keywords) if all_forms else [])
    inputs = [leaf for leaf in tree_leaves((first, values, keywords)) if needs_gradient(leaf)]
    ends = [leaf for leaf in tree_leaves(sample.output_process_fn_grad(result)) if needs_gradient(leaf)]
    if not (inputs and ends):
        return outputs
    seeds = torch.Generator().manual_seed(0)
    weights = [torch.randn(end.shape, dtype=end.dtype, generator=seeds).to(end.device) for end in ends]
    return outputs + list(torch.autograd.grad(ends, inputs, weights, allow_unused=True))


@torch.no_grad()
def other_forms(op, result, first, values, keywords):
    """Return what the operator writes to an empty `out`, and what its in-place form writes."""
    written = []
    if not isinstance(result, torch.Tensor) or result.layout != torch.strided:
        return written
    if op.supports_out and "out" not in keywords:
        written.append(result.new_empty(0))
        torch.manual_seed(0)
        op(first, *values, **keywords, out=written[0])
    fits = isinstance(first, torch.Tensor) and (first.shape, first.dtype) == (result.shape, result.dtype)
    if op.inplace_variant and fits:
        written.append(first.clone())
        torch.manual_seed(0)
        op.inplace_variant(written[-1], *values, **keywords)
    return written


def needs_gradient(value):
    return isinstance(value, torch.Tensor) and value.requires_grad


def check(op, sample, expected, device, all_forms):
    """Raise an AssertionError unless the device gives the expected values, on the right device."""
    actual = evaluate(op, sample, device, all_forms)
    # These have no tensor or device to follow, or are asked for the CPU.
    given = tree_leaves((sample.input, sample.args, sample.kwargs))
    stays = op.name == "cpu" or not any(isinstance(v, torch.Tensor) or str(v) == "cpu" for v in given)
    for ours, theirs in zip(actual, expected, strict=True):
        if isinstance(ours, torch.Tensor):
            assert stays or ours.device == device, f"a result is on {ours.device}"
            ours = ours.cpu()
        if op.name in UNINITIALISED:
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        elif ours is not None or theirs is not None:
            torch.testing.assert_close(ours, theirs, equal_nan=True)


def chosen_samples(op, count):
    """Spread the samples over the first hundred, since an operator's first are often its simplest."""
    torch.manual_seed(0)
    backward = op.supports_autograd and torch.float32 in op.supported_backward_dtypes("cpu")
    samples = list(itertools.islice(op.sample_inputs("cpu", torch.float32, requires_grad=backward), 100))
    return samples[:: -max(1, -(-len(samples) // count))]


def judge(op, device, count):
    """Return an operator's outcome, and a detail."""
    compared = 0
    for sample, all_forms in itertools.product(chosen_samples(op, count), (False, True)):
        try:
            expected = evaluate(op, sample, torch.device("cpu"), all_forms)
        except Exception:
            continue  # only what runs on the CPU counts
        try:
            check(op, sample, expected, device, all_forms)
        except NotEmulated as gap:
            return "unsupported", gap.feature
        except Exception as error:
            outcome = "wrong" if isinstance(error, AssertionError) else "refused"
            return outcome, " ".join(f"{type(error).__name__}: {error}".split())[:300]
        compared += 1
    return ("same", "") if compared else ("not run on the CPU", "")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", help="operators to compare (default: all)")
    parser.add_argument("--samples", type=int, default=8, help="samples for each operator (default: 8)")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only every Nth operator")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    # Not the current device, so that a result which lands there is noticed.
    device = torch.device(torch.accelerator.current_accelerator().type, torch.accelerator.device_count() - 1)
    ops = [op for op in op_db if torch.float32 in op.supported_dtypes("cpu")]
    totals = collections.Counter()
    for op in ops[:: options.every]:
        if op.name in options.names or not options.names:
            outcome, detail = judge(op, device, options.samples)
            totals[outcome] += 1
            if outcome != "same":
                print(f"{outcome}: {op.full_name} {detail}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in totals.most_common()))
    return bool(totals["wrong"] or totals["refused"])


if __name__ == "__main__":
    sys.exit(main())
