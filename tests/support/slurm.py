"""A real one-node SLURM cluster, in a network name space that nothing else can reach."""

import contextlib
import os
import subprocess

from tests.support.processes import background, eventually, execute

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
AuthInfo=cred_expire=5
KillWait=5
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=n1 Default=YES State=UP
"""
# Name look-up fails unless some interface other than lo has an address.
NETWORK = (
    "ip link set lo up && ip link add veth0 type veth peer name veth1"
    " && ip address add 192.0.2.1/24 dev veth0 && ip link set veth0 up && ip link set veth1 up"
    " && echo ready && exec sleep infinity"
)


@contextlib.contextmanager
def cluster(home):
    """Yield a function that runs one of SLURM's commands against the cluster."""
    for name in ("state", "spool"):
        (home / name).mkdir()
    (home / "slurm.conf").write_text(CONFIGURATION.format(home=home))
    settings = {"SLURM_CONF": home / "slurm.conf", "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
    with contextlib.ExitStack() as stack:
        holder = stack.enter_context(
            background(
                "unshare", "--net", "sh", "-c", NETWORK, env=settings, stdout=subprocess.PIPE
            )
        )
        assert holder.stdout.readline() == "ready\n"
        inside = ["nsenter", f"--target={holder.pid}", "--net"]
        log = stack.enter_context(open(home / "daemons.log", "w"))
        for daemon in (["slurmctld", "-D", "-c"], ["slurmd", "-D", "-N", "n1"]):
            stack.enter_context(background(*inside, *daemon, env=settings, stdout=log, stderr=log))

        def slurm(*command, env=None, **options):
            return execute(
                *inside, *command, env={**settings, **(env or {})}, **options
            ).stdout.strip()

        eventually(lambda: slurm("sinfo", "--noheader", "--format=%T") == "idle")
        try:
            yield slurm
        finally:
            slurm("scancel", "--partition=all")
            eventually(lambda: not slurm("squeue", "--noheader"))
