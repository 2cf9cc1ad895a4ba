// Package statedir keeps the daemon's files: the state directory, the archive in
// it, and the published file.
package statedir
