"""Compares the backend with eager PyTorch on the samples that PyTorch tests its own ops with.

For all ops: python test/frontends/torch_samples.py float32 bfloat16 uint8 [--dynamic]
"""

import argparse
import random
import sys
import warnings
from collections import Counter
from fnmatch import fnmatch

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

# Their results are uninitialised, random, or one of several that are right.
UNDEFINED = "*empty* resize* *svd* pca_* linalg.eig* *max_unpool*"
TOLERANCES = {torch.float64: 1e-7, torch.float32: 2e-4, torch.float16: 1e-2, torch.bfloat16: 4e-2}


def matches(name, patterns):
    return any(fnmatch(name, pattern) for pattern in patterns.split())


def ops_for(dtype):
    known = (op for op in op_db if dtype in op.supported_dtypes("cpu"))
    return {op.full_name: op for op in known if not matches(op.full_name, UNDEFINED)}


def run(op, sample, widens=False, **settings):
    def fresh(x):
        return x.detach().float() if widens and x.is_floating_point() else x.detach().clone()

    args, kwargs = tree_map_only(torch.Tensor, fresh, ([sample.input, *sample.args], sample.kwargs))

    def call(args, kwargs):
        return op.op(*args, **kwargs)

    torch.compiler.reset()
    compiled = torch.compile(call, fullgraph=True, **settings) if settings else call
    results = tree_leaves(compiled(args, kwargs))
    if op.name in ("topk", "kthvalue", "mode"):
        # PyTorch may give the index of any of several equal elements.
        place = 1 if op.name == "mode" else 2
        dim = args[place] if len(args) > place else kwargs.get("dim", -1)
        rank = args[0].dim()
        indices = results[1] if results[1].dim() == rank else results[1].unsqueeze(dim)
        results[1] = args[0].gather(dim, indices)
    return results


def difference(results, expected, dtype, **settings):
    bound = TOLERANCES.get(dtype, TOLERANCES[torch.float32])
    try:
        torch.testing.assert_close(
            results, expected, rtol=bound, atol=bound, equal_nan=True, **settings
        )
    except (AssertionError, TypeError) as error:
        return " ".join(str(error).split())
    return None


def judge_sample(op, sample, dtype, dynamic):
    """Give "right", "wrong", "refused" or "untraceable", and the details."""
    try:
        expected = run(op, sample)
    except Exception:  # noqa: BLE001  # A few samples are for other devices.
        return "untraceable", ""
    try:
        results = run(op, sample, backend="spirv_ext", dynamic=dynamic)
        verdict, details = "wrong", difference(results, expected, dtype)
    except Exception as error:  # noqa: BLE001
        verdict, details = "refused", " ".join(str(error).split())
    if not details:
        return "right", ""
    # Some of PyTorch's kernels round each step to a small float, where the backend keeps f32.
    is_small = dtype in (torch.float16, torch.bfloat16) and verdict == "wrong"
    if is_small and not difference(results, run(op, sample, True), dtype, check_dtype=False):
        return "right", ""
    try:
        if difference(run(op, sample, backend="aot_eager", dynamic=dynamic), expected, dtype):
            return "untraceable", ""
    except Exception:  # noqa: BLE001
        return "untraceable", ""
    return verdict, f"{details[:300]} | {sample.summary()[:300]}"


def judge(op, dtype, count, seed=0, dynamic=False):
    """Give the worst verdict on some samples."""
    torch.manual_seed(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        samples = list(op.sample_inputs("cpu", dtype))
        chosen = random.Random(seed).sample(samples, min(count, len(samples)))
        verdicts = [("untraceable", ""), *(judge_sample(op, x, dtype, dynamic) for x in chosen)]
    return max(
        verdicts, key=lambda each: ["untraceable", "right", "refused", "wrong"].index(each[0])
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dtypes", nargs="+", type=lambda name: getattr(torch, name))
    parser.add_argument("--only", default="*", help="patterns of names, such as 'fft.* sort'")
    parser.add_argument("--samples", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dynamic", action="store_true")
    given = parser.parse_args()
    counts = Counter()
    for dtype in given.dtypes:
        for name, op in ops_for(dtype).items():
            if matches(name, given.only):
                verdict, details = judge(op, dtype, given.samples, given.seed, given.dynamic)
                counts[verdict] += 1
                if details:
                    print(verdict, dtype, name, details, flush=True)
    print(dict(counts))
    sys.exit(counts["wrong"] != 0)


if __name__ == "__main__":
    main()
