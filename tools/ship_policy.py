"""Makes a checkpoint of `planner reinforce recipe=self_play` the policy that ships: python tools/ship_policy.py FILE"""

import io
import re
import sys
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from planner.datasets.selection.splits import from_metadata, knows_all_logs
from planner.planners.policy_checkpoint import SHIPPED
from planner.support.checkpoint_file import load_checkpoint, serialise

_KEPT = "format", "version", "metadata", "step", "epoch", "metrics", "record"

if len(sys.argv) != 2:
    sys.exit(__doc__)
checkpoint = load_checkpoint(sys.argv[1])
logs = checkpoint["metadata"]["training_logs"]
are_generated = logs and all(re.fullmatch(r"world-\d+-\d{5}", name) for name in logs)
if not (are_generated and knows_all_logs(from_metadata(checkpoint["metadata"]))):
    sys.exit(f"{sys.argv[1]}: may have learnt from real logs, whose licences forbid shipping it.")
checkpoint["metadata"]["_marks"] = []  # a generated world is known by its name
checkpoint["record"]["settings"].pop("start_from", None)  # a path; the inputs have its digest
weights = {name: value for name, value in checkpoint["model"].items() if name.startswith("policy.")}
stored = serialise({key: checkpoint[key] for key in _KEPT} | {"model": weights})
with ZipFile(io.BytesIO(stored)) as plain, ZipFile(SHIPPED, "w") as packed:  # torch reads either
    for name in plain.namelist():
        packed.writestr(ZipInfo(name), plain.read(name), ZIP_DEFLATED)
