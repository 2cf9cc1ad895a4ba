package recover

// planKineRestore works out the commands that put a copy in the place of kine's database.
// A log that was left beside it would be replayed over the copy.
func (p *Plan) planKineRestore(file, then string) {
	p.Next = append(p.Next, Step{"Stop k3s, k0s or kine. With DB set to the path of its state.db, run this. Then " + then, []string{
		`for f in "${DB:?}" "$DB-wal" "$DB-shm"; do [ ! -e "$f" ] || mv --backup=numbered "$f" "$f.replaced"; done`,
		command("mv", file) + ` "$DB" && chown --reference="$(dirname "$DB")" "$DB"`,
	}})
}
