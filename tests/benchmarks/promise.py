"""How often "at most one point below the call" is false. Run with `python -m`."""

import sys

from tests.evaluation.simulated_calls import TEACHERS, Population

SETTINGS = {
    "120 random labels": (1, [120], False),
    "120 from the queue": (1, [120], True),
    "the same, sessions of 4": (4, [120], True),
    "a look after each of 10 rounds": (1, range(20, 201, 20), True),
}

if __name__ == "__main__":
    draws = int(sys.argv[1]) if len(sys.argv) > 1 else 400
    print(f"| The call is | True loss, answering all | {' | '.join(SETTINGS)} |")
    for teacher in TEACHERS:
        cells = []
        for session, looks, queue in SETTINGS.values():
            broken, answered = Population(teacher, session).run(draws, looks, queue)
            cells.append(f"{broken:.1%} / {answered:.0%}")
        loss = 100 * Population(teacher).true_loss(0)
        print(f"| {teacher} | {loss:.1f} points | {' | '.join(cells)} |", flush=True)
