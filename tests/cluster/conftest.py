"""A one-node Slurm, in a network namespace that has only loopback. It needs root."""

import os
import subprocess
import sysconfig
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.runs import wait_until

SLURM_CONF = """
ClusterName=local
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.socket,cred_expire=10
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=2
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=localhost Default=YES
"""
# Slurm's name look-ups fail without a second address.
SET_UP = "ip link set lo up && ip addr add 127.0.0.2/8 dev lo && echo ready && exec cat"


class Network:
    def __init__(self, pid, cleanup):
        self.enter, self.cleanup = ["nsenter", f"--target={pid}", "--net"], cleanup
        path = f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"
        self.environment = os.environ | {"PATH": path, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}

    def start(self, *command, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
        process = subprocess.Popen([*self.enter, *map(str, command)], env=self.environment, **options)
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.terminate)
        return process

    def run(self, *command, fails=False, **options):
        process = self.start(*command, **options)
        output, _ = process.communicate(timeout=600)
        assert fails in (None, process.returncode != 0), output
        return output


@pytest.fixture(scope="session")
def network(program):
    if subprocess.run([program("unshare"), "--net", "true"]).returncode:
        pytest.skip("cannot make a network namespace")
    with ExitStack() as cleanup:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = cleanup.enter_context(subprocess.Popen(["unshare", "--net", "sh", "-c", SET_UP], **pipes))
        assert holder.stdout.readline() == b"ready\n"
        yield Network(holder.pid, cleanup)


@pytest.fixture(scope="session")
def slurm(network, program):
    munged, slurmctld, slurmd = map(program, ["munged", "slurmctld", "slurmd"])
    # Not under pytest's folder: a socket's path must be short.
    home = Path(network.cleanup.enter_context(tempfile.TemporaryDirectory()))
    home.chmod(0o755)
    (home / "munge.key").touch(0o600)
    (home / "munge.key").write_bytes(os.urandom(128))
    (home / "slurm.conf").write_text(SLURM_CONF.format(home=home))
    network.environment["SLURM_CONF"] = str(home / "slurm.conf")
    with (home / "daemons.log").open("w") as log:
        files = [f"--{name}-file={home}/munge.{name}" for name in ("key", "pid", "seed", "log")]
        network.start(munged, "--foreground", f"--socket={home}/munge.socket", *files, stdout=log)
        wait_until((home / "munge.socket").exists, 20)
        network.start(slurmctld, "-D", stdout=log)
        network.start(slurmd, "-D", "-N", "localhost", stdout=log)
    wait_until(lambda: "idle" in network.run("sinfo", fails=None), 60, pause=0.5)
    yield network
    network.run("scancel", "--partition=main")
    wait_until(lambda: not network.run("squeue", "--noheader"), 60, pause=0.5)
