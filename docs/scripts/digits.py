"""Draws docs/images/digits.png, and prints the gaps that docs/own-data.md quotes."""

from pathlib import Path

from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import dsmjax as dj
from dsmjax.study.io.files import save_figure
from dsmjax.study.predict import describe_gap

digits = dj.Dataset(load_digits().data)
for t in (0.01, 0.1, 1.0):
    result = dj.predict(digits, t=t)
    print(f"t = {t}, {int(result.gap.count())} points. {describe_gap(result)}")
    if t == 0.1:
        figure = dj.plot_prediction(result, figure=Figure())
        save_figure(figure, Path(__file__).parents[1] / "images" / "digits.png")
