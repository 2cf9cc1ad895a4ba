// Package share gives a cluster one source. It only ever writes the source
// file: from there the gate takes it, with every refusal.
//
// Each edit that wins a compare-and-swap in etcd is a generation, and the chain
// is the list of their hashes. Three kinds of record are in etcd:
//
//	chain           written by whoever has an edit, or a later chain on disk
//	member/NAME     NAME's announcement: where it stands, and any request
//	envelope/NAME   the newest generation, sealed to the key in NAME's request
//
// The shared secret authenticates them all, and encrypts nothing. A source is
// sealed only to a key pair that its recipient has made for that one request
// and holds in memory, so nothing on any disk opens an envelope.
//
// chain.go and decide.go are pure. Member does the I/O, through Store and Disk.
package share
