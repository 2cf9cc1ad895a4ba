// Package machines runs the installer and the manual's runbooks on real kubeadm
// machines: Debian with systemd, containerd and a kubelet, each in a runc
// container. "make test-machines" runs it, as root, on amd64, with runc,
// debootstrap, iproute2, gcc and micromamba.
//
// The host is left alone. The machines share a bridge in a network namespace
// that leads nowhere. Each has /sys and /proc/sys read-only, stand-in files for
// the tunables that a kubelet insists on, no kernel log, and its cgroups below
// those of the test.
//
// What is slow to make is kept in keyturn-machines, in the temporary directory.
// KEYTURN_DIST names the build to test, if that is not in dist/. With -hold, a
// test that fails leaves its machines up until it is interrupted.
package machines
