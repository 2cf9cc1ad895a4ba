package apiserver

import (
	"context"
	"encoding/json"
	"net/http"

	authorizationv1 "k8s.io/api/authorization/v1"
)

// May asks the authorizer whether the client may do something. The server
// stores nothing, and answers every authenticated user.
func (c *Client) May(ctx context.Context, action authorizationv1.ResourceAttributes) (bool, error) {
	var review authorizationv1.SelfSubjectAccessReview
	review.Spec.ResourceAttributes = &action
	body, err := json.Marshal(review)
	if err != nil {
		return false, err
	}
	body, err = c.Bytes(ctx, Request{Method: http.MethodPost, Path: "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", Body: body})
	if err != nil {
		return false, err
	}
	err = json.Unmarshal(body, &review)
	return review.Status.Allowed, err
}
