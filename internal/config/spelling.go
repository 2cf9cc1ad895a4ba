package config

import "strings"

// closest returns the candidate that is the fewest typing slips from word, if
// that is at most limit. The candidates' case is ignored.
func closest(word string, candidates []string, limit int) (string, bool) {
	best, found := "", false
	for _, c := range candidates {
		if len(word) > len(c)+limit || len(c) > len(word)+limit {
			continue
		}
		if d := slips(word, strings.ToLower(c)); d <= limit {
			best = c
			found = true
			limit = d - 1
		}
	}
	return best, found
}

// slips counts the insertions, deletions, replacements and swaps of neighbours
// that turn a into b.
func slips(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			if i == 0 || j == 0 {
				d[i][j] = i + j
				continue
			}
			d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-1][j-1])
			if a[i-1] == b[j-1] {
				d[i][j] = min(d[i][j], d[i-1][j-1])
			}
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				d[i][j] = min(d[i][j], d[i-2][j-2]+1)
			}
		}
	}
	return d[len(a)][len(b)]
}
