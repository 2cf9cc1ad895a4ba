// Package plan decides which config an API server may be given next. It does no
// I/O and reads no clock.
//
// # The invariant
//
// A server may be running the last config that it confirmed, or any published to
// it since. It may be writing under the write keys of all those, and of any that
// it left less than a drain ago. For each resource, at every instant:
//
//  1. Every config that a server may be running reads every key that another
//     server may be writing.
//  2. A server's published file reads every key that it may be writing itself.
//  3. A server's published file reads every stored object. So does each older
//     config that it may be running, but for what it alone has begun to write.
//
// [Invariant] is those three clauses as a function. The planner keeps to them by
// rules of its own (admit.go), which also say what to wait for, and [Next] holds
// each step that it finds to the function.
//
// # Premises
//
// The invariant is about the real cluster only if the [Input] is:
//
//   - The etcds that are scanned are those that the server writes to.
//   - The server reads the published file.
//   - Every server is a member, or has a Lease.
//   - The member's state directory is its latest.
//   - A write lands within the drain.
//   - A KMS keeps its keys, and only keyturn writes the published file.
//
// Package survey builds the Input, and checks each premise that can be checked.
//
// # Terms
//
// Besides the manual's words:
//
//   - A shape ([config.Shape]) is a config without its secrets.
//   - A pattern is a resource's name or a wildcard. It stands for the resources
//     that no narrower pattern in play names, so every config treats them alike.
//   - A layout is a config in the making: the keys of each pattern.
//   - The held keys are the published file's, and those of any earlier one that
//     someone else overwrote.
//   - A stranger is an API server that has a Lease and belongs to no member.
//   - A trial is one KMS plugin decrypting a sample that another has encrypted.
package plan
