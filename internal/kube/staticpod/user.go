package staticpod

// RunsAs returns the user of the component's container. Where the Pod names none
// that is root, as in the images that Kubernetes builds.
func (m *Manifest) RunsAs() uint32 {
	if c := m.Container.SecurityContext; c != nil && c.RunAsUser != nil {
		return uint32(*c.RunAsUser)
	}
	if pod := m.Pod.Spec.SecurityContext; pod != nil && pod.RunAsUser != nil {
		return uint32(*pod.RunAsUser)
	}
	return 0
}
