# Furnishes the private namespaces. $1 is the folder for the node's files.
home=$1

# First, and with -n: mount keeps notes of its own in /run.
mount -n -t tmpfs -o mode=755 tmpfs /run

# The host's files and control groups become read-only. So Pods get no control groups, and their
# resource limits are not enforced.
mount -o remount,bind,ro /
for hierarchy in $(awk '$3 ~ /^cgroup2?$/ { print $2 }' /proc/mounts); do
  mount -o remount,bind,ro "$hierarchy"
done

mount -t tmpfs tmpfs /var/log
mkdir -p "$home" /run/overlay/upper /run/overlay/work /run/sysctl
# An overlay, so that mount points can be made here without making them on the host.
mount -t overlay -o lowerdir=/var/lib,upperdir=/run/overlay/upper,workdir=/run/overlay/work overlay /var/lib
for folder in /var/lib/cni /var/lib/kubelet; do
  mkdir -p "$folder"
  mount -t tmpfs tmpfs "$folder"
done

# These settings belong to the whole machine. The kubelet is shown the values that it would set.
for folder in /proc/sys/vm /proc/sys/kernel; do
  mount --bind "$folder" "$folder"
  mount -o remount,bind,ro "$folder"
done
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=/run/sysctl/${setting##*/}
  echo "${setting#*=}" >"$file"
  [ ! -e "/proc/sys/${setting%=*}" ] || mount --bind "$file" "/proc/sys/${setting%=*}"
done

ip link set lo up
# A fixed address: else the bridge takes one from a Pod, and changes it when that Pod goes.
ip link add cni0 address 02:00:0a:58:00:01 type bridge
ip address add 10.88.0.1/24 dev cni0
ip link set cni0 up
