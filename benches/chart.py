"""Draws the times that speed.py prints.  usage: speed.py | chart.py PICTURE"""

import re
import sys

import matplotlib.pyplot as plt

MARKS = {"ngrc": "o", "numba+BLAS": "s", "rclib": "^", "reservoirpy": "v", "resdag": "D"}


def main(picture):
    timed = {line.split()[0]: dict(re.findall(r"(\S+)=(\S+)ms", line)) for line in sys.stdin if "ngrc=" in line}
    figure, axes = plt.subplots(figsize=(8, 4.5), layout="constrained")
    for contender, mark in MARKS.items():
        rows = [(row, times) for row, times in enumerate(timed.values()) if contender in times]
        ratios = [float(times[contender]) / float(times["ngrc"]) for _, times in rows]
        axes.plot(ratios, [row for row, _ in rows], mark, label=contender, alpha=0.85)
    axes.set(xscale="log", xlabel="time, as a multiple of ngrc's", ylim=(len(timed) - 0.5, -0.5))
    axes.set_yticks(range(len(timed)), timed)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=len(MARKS), frameon=False)
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
