#!/bin/bash
# A real Slurm on this machine's loopback address, with two nodes, for tests and trials.
# A job in the partition `urgent` pre-empts the others. Needs root, and Debian's slurm-wlm and munge.
#
#   scripts/local_slurm.sh start DIR && export SLURM_CONF=DIR/slurm.conf
#   scripts/local_slurm.sh stop DIR
set -euo pipefail
action=${1:?start or stop}
dir=$(realpath -m "${2:?a folder for its state}")
export SLURM_CONF=$dir/slurm.conf

if [[ $action == stop ]]; then
    scancel --me || true
    sleep 1
    for file in "$dir"/*.pid; do kill "$(cat "$file")" || true; done
    exit
fi

mkdir -p "$dir"/{state,n1,n2}
read -r controller first second < <(python3 -c "
import socket
sockets = [socket.create_server(('127.0.0.1', 0)) for _ in range(3)]
print(*(each.getsockname()[1] for each in sockets))")

cat >"$SLURM_CONF" <<CONF
ClusterName=local
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$controller
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthInfo=socket=$dir/munge.socket
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/%n
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/%n.pid
SlurmctldLogFile=$dir/slurmctld.log
SlurmdLogFile=$dir/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=$first CPUs=1
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=$second CPUs=1
PartitionName=main Nodes=n1,n2 Default=YES PriorityTier=1
PartitionName=urgent Nodes=n1,n2 PriorityTier=2
CONF

(umask 077 && head -c 1024 /dev/urandom >"$dir/munge.key")
munged --force --key-file="$dir/munge.key" --socket="$dir/munge.socket" \
    --pid-file="$dir/munged.pid" --log-file="$dir/munged.log" --seed-file="$dir/munged.seed"
slurmctld -c
slurmd -N n1
slurmd -N n2
for _ in $(seq 60); do
    [[ $(sinfo --noheader --partition=main --states=idle --format=%D) == 2 ]] && exit
    sleep 0.5
done
echo "Slurm did not start. See the logs in $dir." >&2
exit 1
