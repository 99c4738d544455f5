"""Made-up experiments, as data frames."""

import numpy as np
import pandas as pd


def unbalanced(seed=5, rows=57):
    """Two factors with unequal cells, and two covariates."""
    rng = np.random.default_rng(seed)
    a, b = rng.choice(["ctl", "low", "high"], rows, p=[0.5, 0.3, 0.2]), rng.choice(["f", "m"], rows, p=[0.35, 0.65])
    age, score = rng.normal(40, 9, rows).round(), rng.normal(size=rows).round(2)
    y = 0.8 * (a == "high") + 0.5 * (b == "m") + 0.04 * age + rng.normal(size=rows)
    return pd.DataFrame({"y": y.round(3), "a": a, "b": b, "age": age, "score": score})


def repeated(seed=6, subjects=12):
    """Each subject is seen in all six cells, but for a few lost rows."""
    rng = np.random.default_rng(seed)
    cells = [[f"s{i}" for i in range(subjects)], ["left", "right"], ["one", "two", "three"]]
    data = pd.MultiIndex.from_product(cells, names=["id", "a", "b"]).to_frame(index=False)
    y = np.repeat(rng.normal(size=subjects), 6) + 0.6 * (data["a"] == "left") + rng.normal(0, 0.8, len(data))
    return data.assign(y=y.round(3)).drop([3, 17, 18, 40])
