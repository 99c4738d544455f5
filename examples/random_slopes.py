"""Does a random slope belong? Compare three mixed models of the growth of children's jaws, written in Bambi.

The data are the distances in millimetres from the pituitary to the pterygomaxillary fissure of 16 boys and 11 girls, at
the ages of 8, 10, 12 and 14 (Potthoff and Roy 1964, Biometrika 51, 313-326).
"""

import bambi as bmb
import numpy as np
import pandas as pd

import pymc_razor as pmr

BOYS = """
    26.0 25.0 29.0 31.0   21.5 22.5 23.0 26.5   23.0 22.5 24.0 27.5   25.5 27.5 26.5 27.0
    20.0 23.5 22.5 26.0   24.5 25.5 27.0 28.5   22.0 22.0 24.5 26.5   24.0 21.5 24.5 25.5
    23.0 20.5 31.0 26.0   27.5 28.0 31.0 31.5   23.0 23.0 23.5 25.0   21.5 23.5 24.0 28.0
    17.0 24.5 26.0 29.5   22.5 25.5 25.5 26.0   23.0 24.5 26.0 30.0   22.0 21.5 23.5 25.0
"""
GIRLS = """
    21.0 20.0 21.5 23.0   21.0 21.5 24.0 25.5   20.5 24.0 24.5 26.0   23.5 24.5 25.0 26.5
    21.5 23.0 22.5 23.5   20.0 21.0 21.0 22.5   21.5 22.5 23.0 25.0   23.0 23.0 23.5 24.0
    20.0 21.0 22.0 21.5   16.5 19.0 19.0 19.5   24.5 25.0 28.0 28.0
"""
# Both predictors have mean zero, so the intercept is the mean distance, and a child's own is at the age of 11.
growth = pd.DataFrame(
    {
        "distance": np.array((BOYS + GIRLS).split(), float),
        "age": np.tile([-3.0, -1, 1, 3], 27),
        "boy": np.repeat([11 / 27, -16 / 27], [64, 44]),
        "child": np.repeat(np.arange(27), 4),
    }
)


def varying(spread: float) -> bmb.Prior:
    """The prior of an effect that varies between children by about so much."""
    return bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfNormal", sigma=spread))


def mixed_model(terms: str, priors: dict[str, bmb.Prior]) -> bmb.Model:
    common = {
        "Intercept": bmb.Prior("Normal", mu=25, sigma=5),
        "age": bmb.Prior("Normal", mu=0, sigma=1),
        "boy": bmb.Prior("Normal", mu=0, sigma=3),
        "age:boy": bmb.Prior("Normal", mu=0, sigma=0.5),
        "sigma": bmb.Prior("HalfNormal", sigma=3),
    }
    return bmb.Model(f"distance ~ age * boy{terms}", growth, priors=common | priors)


if __name__ == "__main__":
    models = {
        "no child effects": mixed_model("", {}),
        "random intercepts": mixed_model(" + (1 | child)", {"1|child": varying(3)}),
        "random slopes too": mixed_model(" + (age | child)", {"1|child": varying(3), "age|child": varying(0.5)}),
    }
    table = pmr.compare(models, random_seed=1)
    print(table.to_string(float_format="{:.3f}".format))
