"""Files in the format of examples/own_logs.py."""

import numpy as np

from tests.conftest import ROOT

READER = f"{ROOT / 'examples/own_logs.py'}:Sites"


def write_site(folder, drives=3, y=0.0):
    """A straight road of two lanes in a row. At 25 Hz, two cars drive along it and somebody walks beside it."""
    folder.mkdir(parents=True)
    lanes = [f"1,-20,{y},2,50", f"1,100,{y},2,50", f"2,100,{y},,36", f"2,300,{y},,36"]
    (folder / "lanes.csv").write_text("\n".join(["lane,x,y,next,limit_kmh", *lanes]) + "\n")
    for drive in range(drives):
        rows = ["ms,id,class,x,y,yaw_deg,length,width"]
        for ms in np.arange(0, 20_000, 40):
            rows += [
                f"{ms},car-{n},car,{30 * n + (7 + drive / 2) * ms / 1000:.3f},{y},0,4.5,1.9" for n in range(2)
            ]
            rows.append(f"{ms},P,walker,{80 - ms / 1000:.3f},{y + 9},180,0.6,0.6")
        (folder / f"drive_{folder.name}_{drive}.csv").write_text("\n".join(rows) + "\n")
    return folder
