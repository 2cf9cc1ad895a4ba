// Package rotation turns the keys: it knows each key's age, decides when a rotation
// is due, makes the new keys, and sees the rotation to its end.
//
// The decisions are pure functions: [Learn] for the ages, [Decide] for the schedule,
// and finish for the rotation under way. [Rotator] is the one loop that feeds them
// and acts on what they return. The steps between the old key and the new one are
// the gate's, as for any other change of the source.
package rotation
