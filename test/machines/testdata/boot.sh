#!/bin/sh
# A machine's first process. It shuts the machine off from the host's kernel
# settings, and then becomes systemd.
set -eu
scratch=/run/kernel
mkdir -p $scratch/net

# Only /proc/sys/net stays writable: it belongs to the network namespace.
mount -o bind /proc/sys/net $scratch/net
mount -o bind /proc/sys /proc/sys
mount -o bind,remount,ro /proc/sys
mount -o bind $scratch/net /proc/sys/net
echo 1 >/proc/sys/net/ipv4/ip_forward

# The kubelet sets each of these unless it already has this value.
pretend() {
	file=$(mktemp -p $scratch)
	echo "$2" >"$file"
	mount -o bind "$file" "/proc/sys/$1"
}
pretend kernel/keys/root_maxbytes 25000000
pretend kernel/keys/root_maxkeys 1000000
pretend kernel/panic 10
pretend kernel/panic_on_oops 1
pretend vm/overcommit_memory 1
pretend vm/panic_on_oom 0

ln -s null /dev/kmsg
rm -rf /usr/lib/systemd/system-generators # they would look at the host's disks
mount --make-rshared /
exec /sbin/init
