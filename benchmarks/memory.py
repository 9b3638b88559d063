"""Peak memory on large sets, each job in a process of its own: `python -m benchmarks.memory`."""

import contextlib
import subprocess
import sys
import tempfile

import torch

import csifeed as cf
from benchmarks.timing import peak_megabytes, timed_command

# 182,000 indoor channels are 4 GB.
COMMANDS = [
    "simulate indoor --samples 182000 --out train.h5",
    "train train.h5 --bits 512 --light true --minutes 1 --out model",
    "encode model train.h5 --out reports",
    "evaluate model --data train.h5 --allow-trained",
]


def in_memory(name: str) -> None:
    channels = cf.simulate("indoor", 2000)
    scheme = cf.train(channels, name, bits=512, steps=1)
    observation = torch.cat([channels.h] * 50)
    before = peak_megabytes()
    report = scheme.encode(observation)
    output = (report.nbytes + scheme.decode(report).mean.nbytes) / 1e6
    beyond = peak_megabytes() - before - output
    print(f"{name}, 100,000 channels: {beyond:.0f} MB beyond input and output")


def main() -> None:
    subprocess.run([sys.executable, "-m", "benchmarks.memory", "scenet"], check=True)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for command in COMMANDS:
            seconds, megabytes = timed_command(command)
            print(f"csifeed {command}: {megabytes:.0f} MB, {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    in_memory(sys.argv[1]) if sys.argv[1:] else main()
