package hooks

import "testing"

// Never edit the sample: when the format changes, add another beside it.
func TestSampleOfTheFile(t *testing.T) {
	h, err := Load("testdata/format1/hooks.yaml", nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, point := range []Point{PreRetire, PreSwap, PostSwap, TurnKey} {
		if !h.Has(point) {
			t.Errorf("there is no %s hook", point)
		}
	}
	if err := h.Run(t.Context(), TurnKey, Event{}); err != nil {
		t.Error(err)
	}
}
