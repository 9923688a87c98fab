"""How often a correction is offered for simulated classifiers, and what it does on fresh requests.

python -m tests.benchmarks.corrections [DRAWS]
"""

import sys
import time

import numpy as np

from routelab.evaluation.correction_fit import fit_correction
from tests.evaluation.test_correction import simulated

FAULTS = {"calibrated": {}, "overconfident": {"sharpen": 2}, "favours a label": {"lean": 3}}
SIZES = ((6, 50), (6, 200), (77, 300), (150, 300))


def main(draws):
    print("classifier | options | labels | offered | points gained | worst | NLL change | CPU s")
    for size, count in SIZES:
        for name, fault in FAULTS.items():
            fresh, changes, seconds = simulated(5000, size, draws, **fault), [], 0.0
            before = fresh.outcomes()
            for seed in range(draws):
                examples, started = simulated(count, size, seed, **fault), time.process_time()
                correction = fit_correction(examples)
                seconds += time.process_time() - started
                if correction is not None:
                    after = fresh.outcomes(correction.apply(fresh.probabilities))
                    gain = 100 * (after.right.mean() - before.right.mean())
                    changes.append((gain, after.loss.mean() - before.loss.mean()))
            gains, losses = np.transpose(changes or [(np.nan, np.nan)])
            print(
                f"{name} | {size} | {count} | {len(changes)} of {draws} | {gains.mean():+.1f} | "
                f"{gains.min():+.1f} | {losses.mean():+.2f} | {seconds / draws:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
