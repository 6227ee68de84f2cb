"""A one-node Slurm of its own, in a folder and on free local ports."""

import getpass
import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager

from helpers import SCRIPTS, TESTS, wait_for

SETTINGS = """
ClusterName=test
SlurmctldHost=localhost
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={folder}/munge,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=pmi2
KillOnBadExit=1
KillWait=60
ReturnToService=2
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
NodeName=node NodeHostname={host} NodeAddr=127.0.0.1 CPUs=8 RealMemory=20000
PartitionName=all Nodes=node Default=YES State=UP
"""


def free_ports(count):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("localhost", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


@contextmanager
def one_node(folder):
    """Gives a function that runs a command there, and returns what it printed."""
    host, user = socket.gethostname().partition(".")[0], getpass.getuser()
    settings = SETTINGS.format(folder=folder, ports=free_ports(2), user=user, host=host)
    (folder / "slurm.conf").write_text(settings)
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (folder / "key").write_bytes(os.urandom(64))
    variables = os.environ | {
        "SLURM_CONF": str(folder / "slurm.conf"),
        "PATH": f"{SCRIPTS}:{os.environ['PATH']}:/usr/sbin",
        "PYTHONPATH": str(TESTS),
    }

    def command(*words, **options):
        options |= {"env": variables, "cwd": folder, "text": True, "capture_output": True}
        return subprocess.run(list(map(str, words)), timeout=240, **options).stdout

    files = {"socket": "munge", "key-file": "key", "pid-file": "munged.pid", "seed-file": "seed"}
    munge = ["munged", "-F", "-f", *(f"--{flag}={folder / name}" for flag, name in files.items())]
    with ExitStack() as stack, (folder / "daemons.log").open("w") as log:
        for daemon in (munge, ["slurmctld", "-D"], ["slurmd", "-D", "-N", "node"]):
            process = subprocess.Popen(daemon, env=variables, stdout=log, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.terminate)
            wait_for((folder / "munge").exists, 30)
        stack.callback(command, "scancel", "--signal=KILL", "--full", f"--user={user}")
        wait_for(lambda: command("sinfo", "-h", "-o", "%t").strip() == "idle", 60)
        yield command
