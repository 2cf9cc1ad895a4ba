package checks

import (
	"cmp"
	"context"
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

const jobPoll = 500 * time.Millisecond

// checkCanaryJob shows that the controllers, the scheduler and a kubelet work.
func (s *subject) checkCanaryJob(ctx context.Context) (string, error) {
	switch {
	case s.JobImage == "":
		return "", notApplicable("not asked for; see --canary-job-image")
	case s.API == nil:
		return "", errNoAPI
	case s.DryRun:
		return "", errDryRun
	}
	timeout := cmp.Or(s.JobTimeout, DefaultJobTimeout)
	job := &batchv1.Job{ObjectMeta: s.canaryMeta(), Spec: jobSpec(s.JobImage, timeout)}
	name := job.Namespace + "/" + job.Name
	err := s.withCanary(ctx, "/apis/batch/v1", "jobs", job, func(path string) error { return s.awaitJob(ctx, path, name, timeout) })
	return "the Job " + name + " ran to completion", err
}

func (s *subject) awaitJob(ctx context.Context, path, name string, timeout time.Duration) error {
	state := "the job controller has not started it"
	err := wait.PollUntilContextTimeout(ctx, jobPoll, timeout, true, func(ctx context.Context) (bool, error) {
		var job batchv1.Job
		if err := s.API.Get(ctx, path, &job); err != nil {
			return false, cmp.Or(ctx.Err(), apiError(err))
		}
		if job.Status.StartTime != nil {
			state = "its Pod has not finished; it may be unschedulable, or unable to pull its image"
		}
		for _, c := range job.Status.Conditions {
			switch {
			case c.Status != corev1.ConditionTrue:
			case c.Type == batchv1.JobComplete:
				return true, nil
			case c.Type == batchv1.JobFailed:
				return false, fmt.Errorf("the Job %s failed: %s: %s", name, c.Reason, c.Message)
			}
		}
		return false, nil
	})
	if wait.Interrupted(err) && !fault.IsUnknown(err) {
		return cmp.Or(apiError(ctx.Err()), fmt.Errorf("the Job %s is not complete after %s: %s", name, timeout, state))
	}
	return err
}

// jobSpec meets the restricted Pod Security Standard. Its deadline and TTL
// remove the Job even if this process is killed.
func jobSpec(image string, timeout time.Duration) batchv1.JobSpec {
	return batchv1.JobSpec{
		BackoffLimit:            new(int32(0)),
		ActiveDeadlineSeconds:   new(int64((timeout + time.Minute).Seconds())),
		TTLSecondsAfterFinished: new(int32(60)),
		Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{
			RestartPolicy:                corev1.RestartPolicyNever,
			AutomountServiceAccountToken: new(false),
			NodeSelector:                 map[string]string{corev1.LabelOSStable: "linux"},
			Tolerations:                  []corev1.Toleration{{Key: "node-role.kubernetes.io/control-plane", Operator: corev1.TolerationOpExists}},
			Containers: []corev1.Container{{
				Name:  "canary",
				Image: image,
				Args:  []string{"-v"}, // pause prints its version and exits
				SecurityContext: &corev1.SecurityContext{
					RunAsNonRoot:             new(true),
					RunAsUser:                new(int64(65535)),
					AllowPrivilegeEscalation: new(false),
					Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
					SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
				},
			}},
		}},
	}
}
