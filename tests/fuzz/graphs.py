"""Checks many random graphs: `python tests/fuzz/graphs.py COUNT [FIRST_SEED]`."""

import sys
import warnings
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from nncli.runtime.network.errors import InternalWarning
from support.agreement import check_graph
from support.edge_graphs import check_edge_graph


def main(count, first=0):
    warnings.simplefilter("error", InternalWarning)
    verdicts = Counter()
    for seed in range(first, first + count):
        try:
            check_edge_graph(seed)
            verdicts[check_graph(seed)] += 1
        except AssertionError as error:
            verdicts["DIFFERENT"] += 1
            print(error, flush=True)
    print(", ".join(f"{number} {verdict}" for verdict, number in verdicts.most_common()))
    return "DIFFERENT" in verdicts


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
