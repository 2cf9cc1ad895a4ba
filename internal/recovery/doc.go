// Package recovery lets any backup of etcd be read with one key that was saved once.
//
// A rotation makes a key that exists only on the machines whose loss a backup is
// for. So each static key is sealed, with age, to the operator's public keys, and
// the result is stored in etcd beside the objects. A key is promoted only after that,
// so a snapshot that has an object under a key has that key too.
//
// keyturn never holds the private half. Nothing in etcd says who may receive a key:
// the recipients come from each machine's own flags.
//
// Anyone who knows a recipient can seal a key of their own to it. So what [Opened]
// holds is only ever tried as a reader, and never becomes a write key.
package recovery
