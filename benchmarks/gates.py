"""How often `compare --max-drop 0.05` refuses an equally good model, and finds a ruined one.

If UNFADING_TEST_DATA names the folder of reference data, `learn`'s gate is measured too.
"""

import os
import sys
from pathlib import Path

import learn_gate

from common import show

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from gate_simulations import GATE_CASES, refusal_rate

EQUAL_TRIALS, RUINED_TRIALS = 200, 100

for case in GATE_CASES:
    show(f"{case}: equal models refused", refusal_rate(case, False, EQUAL_TRIALS), most=0.05)
    show(f"{case}: the ruin found", refusal_rate(case, True, RUINED_TRIALS), least=0.9)
if data := os.environ.get("UNFADING_TEST_DATA"):
    learn_gate.main(Path(data))
