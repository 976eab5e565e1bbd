"""Compares `crashgate verify` with a naive explorer, on small random stores.

The store of a seed is always the same, so `--seed S --stores 1` repeats one.
"""

import argparse
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from random import Random

from emitter import script, table
from explorer import Judgement, Unsuitable, Verdict, judge
from generator import draw
from product import Answer, verify
from steps import Store

# Most mutations are harmless, and most bugs are shallow. So each seed asks for a
# verdict, and for a least length of the shortest failing path.
WANTED = (
    (Verdict.PASS, 0),
    (Verdict.FAIL, 1),
    (Verdict.FAIL, 3),
    (Verdict.PASS, 0),
    (Verdict.FAIL, 2),
    (Verdict.PASS, 0),
    (Verdict.FAIL, 4),
    (Verdict.NO_VERDICT, 0),
)
# What crashgate must say, since a usage error exits 2 as well.
NO_VERDICT = "no verdict"


@dataclass(frozen=True)
class Case:
    seed: int
    store: Store
    judgement: Judgement


def case_of(seed: int) -> Case:
    rng = Random(seed)
    verdict, least_moves = WANTED[seed % len(WANTED)]
    while True:
        store = draw(rng)
        try:
            judgement = judge(store)
        except Unsuitable:
            continue
        if judgement.verdict is verdict and len(judgement.path) >= least_moves:
            return Case(seed, store, judgement)


def difference(judgement: Judgement, answer: Answer) -> str | None:
    verdict = judgement.verdict
    if answer.exit_code != verdict.value:
        return f"crashgate exits {answer.exit_code}, not {verdict.value}"
    if verdict is Verdict.FAIL and answer.shortest_path != len(judgement.path):
        return f"its shortest path is {answer.shortest_path}, not {len(judgement.path)}"
    if verdict is Verdict.PASS and not answer.closed:
        return "crashgate passes without closing the store"
    if verdict is Verdict.NO_VERDICT and NO_VERDICT not in answer.output.lower():
        return "crashgate exits 2 for another reason"
    return None


def describe(case: Case, answer: Answer, problem: str) -> str:
    judgement = case.judgement
    return "\n".join(
        (
            f"=== seed {case.seed} ({case.store.idiom}): {problem}",
            f"--- the explorer: {judgement.verdict.name} {judgement.reason}",
            *judgement.path,
            f"--- crashgate.toml\n{table(case.store)}",
            f"--- store.sh\n{script(case.store)}",
            f"--- crashgate\n{answer.output}",
        )
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--stores", type=int, default=24)
    parser.add_argument("--seed", type=int, default=0, help="the first store's seed")
    parser.add_argument(
        "--suite",
        default="model,crash",
        help="crashgate's suites; with only `model`, the comparison must fail",
    )
    options = parser.parse_args()
    binary = options.binary.resolve()

    def both(seed: int) -> tuple[Case, Answer]:
        case = case_of(seed)
        return case, verify(binary, case.store, options.suite)

    agreed: Counter[Verdict] = Counter()
    lengths: Counter[int] = Counter()
    seeds = range(options.seed, options.seed + options.stores)
    with ThreadPoolExecutor(max_workers=2) as pool:
        for case, answer in pool.map(both, seeds):
            if problem := difference(case.judgement, answer):
                print(describe(case, answer, problem), flush=True)
                continue
            agreed[case.judgement.verdict] += 1
            if case.judgement.path:
                lengths[len(case.judgement.path)] += 1

    differences = len(seeds) - agreed.total()
    print(
        f"{len(seeds)} stores: {differences} differ, {agreed[Verdict.PASS]} pass, "
        f"{agreed[Verdict.FAIL]} fail, {agreed[Verdict.NO_VERDICT]} have no verdict"
    )
    print(f"Failures by the moves in their path: {dict(sorted(lengths.items()))}")
    if not (agreed[Verdict.PASS] and agreed[Verdict.FAIL]):
        print("The comparison needs both a pass and a failure to mean anything.")
        return 1
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())
