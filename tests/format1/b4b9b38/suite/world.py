"""The simulated engine that the runs beside this suite measured."""

from tests.support.simulation import SimulatedRig
from tunegate import Arm, Case, Hardware, Task, Workload
from tunegate.model.builds import Build
from tunegate.model.records import Answer, Evaluation

IMAGE = "docker://engine:1"
QUESTIONS = 30
SPEEDS = {"control": 100, "tuned": 200, "slow": 80}
SPEEDS |= {"v1_1": 100, "v2_2": 150, "v3_3": 120}
SPEEDS |= {"build1": 100, "build2": 100, "build3": 70}


def case(name, *arms, **fields):
    return Case(
        name,
        hardware=Hardware("h100", gpus=1),
        arms={arm: Arm("llamacpp", "org/model", f"--say {arm}", install=IMAGE) for arm in arms},
        workloads={"load": Workload(input_len=8, output_len=4, num_prompts=2)},
        max_launches=3,
        **fields,
    )


MEASURED = case("measured", "control", "tuned", "slow", tasks=[Task("mmlu", n=QUESTIONS, protocol="one-token")])
QUOTED = case("quoted", "control", "tuned")
BROKEN = case("broken", "control", "tuned", tasks=MEASURED.tasks)


def scoring(right):
    choices = ["A"] * right + ["B"] * (QUESTIONS - right)
    answers = [
        Answer(id=f"q{n}", correct=choice == "A", choice=choice, expected="A", reply=choice, distribution={choice: 1.0})
        for n, choice in enumerate(choices)
    ]
    return Evaluation(protocol="p", chance=0.25, answers=answers)


def rig(case, folder, slow=80, slow_score=27, **world):
    speeds = SPEEDS | {"slow": slow}
    given = {
        "noise": 0.002,
        "logs": {"control": "ready\n", "tuned": "ready\nusing 4 slots\n", "slow": "ready\nfalling back\n"},
        "settings": {arm: {"arm": arm, "slots": 4 if arm == "tuned" else 1} for arm in case.arms},
        "answers": {"control": scoring(27), "tuned": scoring(27), "slow": scoring(slow_score)},
        "builds": dict.fromkeys(case.arms, Build(source=IMAGE, version="1.0", packages={"torch": "2.9"})),
        "crashes": {("tuned", index) for index in range(9)} if case.name == "broken" else {},
    }
    figures = {
        arm: {"load": {"output_throughput": speed, "median_ttft_ms": 1e4 / speed, "median_tpot_ms": 1e3 / speed}}
        for arm, speed in speeds.items()
    }
    return SimulatedRig(case, folder, figures, **given | world)
