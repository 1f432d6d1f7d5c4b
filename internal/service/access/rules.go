package access

import (
	"slices"

	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionv1 "google.golang.org/grpc/reflection/grpc_reflection_v1"
	reflectionv1alpha "google.golang.org/grpc/reflection/grpc_reflection_v1alpha"
	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
)

// A rule is what a call takes.
type rule struct {
	// roles are those of which the caller needs one.
	roles []Role
	reach reach
}

// A reach is how far a call looks.
type reach int

const (
	// requests is for a call whose handler keeps to the requests that its [Permit] allows.
	requests reach = iota
	// account is for a call that labels cannot divide, so that it takes a grant with no selector.
	account
)

func perRequest(roles ...Role) rule   { return rule{roles, requests} }
func wholeAccount(roles ...Role) rule { return rule{roles, account} }

// rules has the least that each method takes. Some inputs take more; see ruleForInput.
var rules = map[string]rule{
	spotdv1.SpotRequestService_GetSpotRequest_FullMethodName:   perRequest(Viewer),
	spotdv1.SpotRequestService_ListSpotRequests_FullMethodName: perRequest(Viewer),
	spotdv1.SpotRequestService_ListRevisions_FullMethodName:    perRequest(Viewer),
	spotdv1.SpotRequestService_ListInstances_FullMethodName:    perRequest(Viewer),
	spotdv1.SpotRequestService_ListEvents_FullMethodName:       perRequest(Viewer),
	spotdv1.SpotRequestService_Watch_FullMethodName:            perRequest(Viewer),
	spotdv1.SpotRequestService_GetCost_FullMethodName:          perRequest(Viewer),
	spotdv1.SpotRequestService_ListPrices_FullMethodName:       perRequest(Viewer),
	spotdv1.SpotRequestService_GetServerInfo_FullMethodName:    perRequest(Viewer),

	spotdv1.SpotRequestService_Plan_FullMethodName: perRequest(Planner),

	spotdv1.SpotRequestService_Pause_FullMethodName:              perRequest(Operator),
	spotdv1.SpotRequestService_Resume_FullMethodName:             perRequest(Operator),
	spotdv1.SpotRequestService_ConfirmInstance_FullMethodName:    perRequest(Operator),
	spotdv1.SpotRequestService_HoldTarget_FullMethodName:         perRequest(Operator),
	spotdv1.SpotRequestService_ProtectInstances_FullMethodName:   perRequest(Operator),
	spotdv1.SpotRequestService_UnprotectInstances_FullMethodName: perRequest(Operator),
	spotdv1.SpotRequestService_RetireInstances_FullMethodName:    perRequest(Operator),
	spotdv1.SpotRequestService_UpdateSpotRequest_FullMethodName:  perRequest(Operator),

	spotdv1.SpotRequestService_CreateSpotRequest_FullMethodName:  perRequest(Admin),
	spotdv1.SpotRequestService_DeleteSpotRequest_FullMethodName:  perRequest(Admin),
	spotdv1.SpotRequestService_ReleaseSpotRequest_FullMethodName: perRequest(Admin),
	spotdv1.SpotRequestService_Apply_FullMethodName:              perRequest(Admin),
	spotdv1.SpotRequestService_UndoRollout_FullMethodName:        perRequest(Admin),
	spotdv1.SpotRequestService_RetryRollout_FullMethodName:       perRequest(Admin),

	spotdv1.SpotRequestService_ListStrays_FullMethodName: wholeAccount(Viewer),
	spotdv1.SpotRequestService_Diagnose_FullMethodName:   wholeAccount(Planner, Operator),
	spotdv1.SpotRequestService_Inspect_FullMethodName:    wholeAccount(Admin),
	spotdv1.SpotRequestService_Backup_FullMethodName:     wholeAccount(Admin),

	healthpb.Health_Check_FullMethodName:                                   perRequest(Viewer),
	healthpb.Health_List_FullMethodName:                                    perRequest(Viewer),
	healthpb.Health_Watch_FullMethodName:                                   perRequest(Viewer),
	reflectionv1.ServerReflection_ServerReflectionInfo_FullMethodName:      perRequest(Viewer),
	reflectionv1alpha.ServerReflection_ServerReflectionInfo_FullMethodName: perRequest(Viewer),
}

// ruleForInput returns the rule of an input that takes more than its method does, and words for such a call.
func ruleForInput(input proto.Message) (_ rule, call string, takesMore bool) {
	switch in := input.(type) {
	case *spotdv1.UpdateSpotRequestRequest:
		return perRequest(Admin), "UpdateSpotRequest", !isRoutine(in)
	case *spotdv1.RetireInstancesRequest:
		return perRequest(Admin), "RetireInstances with discard_disks", in.GetDiscardDisks()
	case *spotdv1.DiagnoseRequest:
		return wholeAccount(Planner), "Diagnose with requests, which plans them,", len(in.GetSpotRequests()) > 0
	}
	return rule{}, "", false
}

// isRoutine reports whether an update changes only capacities and the state, and risks no disk.
func isRoutine(update *spotdv1.UpdateSpotRequestRequest) bool {
	paths := update.GetUpdateMask().GetPaths()
	return len(paths) > 0 && !update.GetDiscardDisks() && !slices.ContainsFunc(paths, func(path string) bool {
		return path != "spec.capacity" && path != "spec.on_demand_capacity" && path != "spec.state"
	})
}
