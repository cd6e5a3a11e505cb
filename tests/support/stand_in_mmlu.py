"""Sums in MMLU's layout, for where the real questions cannot be had. A score on them says nothing about MMLU."""

import csv
import sys
from pathlib import Path

from tunegate.accuracy.mmlu import LETTERS, QUESTIONS


def write(folder):
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "stand_in_sums_test.csv").open("w", newline="") as file:
        for number in range(QUESTIONS):
            first, second = divmod(number, 101)
            choices = [first + second + place - number % 4 for place in range(4)]
            csv.writer(file).writerow([f"What is {first} plus {second}?", *choices, LETTERS[number % 4]])
    return folder


if __name__ == "__main__":
    write(Path(sys.argv[1]))
