//! DescribeAcls, CreateAcls and DeleteAcls.

use indexmap::IndexSet;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse, DescribeAclsRequest,
    DescribeAclsResponse,
};
use kafka_protocol::protocol::StrBytes;
use millrace_runtime::pause;
use millrace_state::access::records::AclV1;
use millrace_state::access::{Acl, AclFilter, Acls, Operation, PatternFilter, Permission, ResourceType};
use millrace_state::controller::{AccessChange, Command, MAX_ITEMS_PER_COMMAND, Refusal, check_access_level};
use millrace_wire::ErrorCode;

use crate::handlers::Call;
use crate::handlers::admin::{decide, error_fields, invalid_request, text};

/// In a filter, the code that selects every value.
const ANY_CODE: i8 = 1;
/// Each filter reads all ACLs.
const MAX_FILTERS: usize = 1_000;

/// MirrorMaker asks for ACLs, and goes on without them only if it is told that authorization is off.
fn require(call: &Call, operation: Operation) -> Result<(), Refusal> {
    if !call.shard.node.config.authorization.is_on {
        let message = "No Authorizer is configured on the broker: set authorizer.class.name.";
        return Err(Refusal::new(ErrorCode::SecurityDisabled, message));
    }
    super::require(call, operation)
}

fn read_filter(filter: DeleteAclsFilter) -> Result<AclFilter, Refusal> {
    fn choice<T>(code: i8, from_code: fn(i8) -> Option<T>) -> Option<Option<T>> {
        if code == ANY_CODE { Some(None) } else { from_code(code).map(Some) }
    }
    let owned = |text: &Option<StrBytes>| text.as_ref().map(ToString::to_string);
    let read = || {
        Some(AclFilter {
            resource_type: choice(filter.resource_type_filter, ResourceType::from_code)?,
            pattern: PatternFilter::from_code(filter.pattern_type_filter)?,
            name: owned(&filter.resource_name_filter),
            principal: owned(&filter.principal_filter),
            host: owned(&filter.host_filter),
            operation: choice(filter.operation, Operation::from_code)?,
            permission: choice(filter.permission_type, Permission::from_code)?,
        })
    };
    read().ok_or_else(|| {
        invalid_request("A filter has an unknown resource type, pattern, operation or permission.")
    })
}

async fn select<'a>(acls: &'a Acls, filter: &AclFilter) -> Vec<&'a Acl> {
    let mut selected = Vec::new();
    for (count, acl) in acls.iter().enumerate() {
        selected.extend(filter.selects(acl).then_some(acl));
        if count % 256 == 0 {
            pause().await;
        }
    }
    selected
}

pub async fn describe(call: &Call, request: DescribeAclsRequest) -> DescribeAclsResponse {
    let filter = DeleteAclsFilter::default()
        .with_resource_type_filter(request.resource_type_filter)
        .with_resource_name_filter(request.resource_name_filter)
        .with_pattern_type_filter(request.pattern_type_filter)
        .with_principal_filter(request.principal_filter)
        .with_host_filter(request.host_filter)
        .with_operation(request.operation)
        .with_permission_type(request.permission_type);
    let filter = require(call, Operation::Describe).and_then(|()| read_filter(filter));
    let (code, message) = error_fields(&filter);
    let response = DescribeAclsResponse::default().with_error_code(code).with_error_message(message);
    let Ok(filter) = filter else { return response };

    let image = call.shard.image();
    let selected = select(&image.acls, &filter).await;
    let entry = |acl: &&Acl| {
        AclDescription::default()
            .with_principal(text(&acl.principal))
            .with_host(text(&acl.host))
            .with_operation(acl.operation.code())
            .with_permission_type(acl.permission.code())
    };
    let resource = |acls: &[&Acl]| {
        DescribeAclsResource::default()
            .with_resource_type(acls[0].resource_type.code())
            .with_resource_name(text(&acls[0].name))
            .with_pattern_type(acls[0].pattern.code())
            .with_acls(acls.iter().map(entry).collect())
    };
    let by_resource = selected
        .chunk_by(|a, b| (a.resource_type, a.pattern, &a.name) == (b.resource_type, b.pattern, &b.name));
    response.with_resources(by_resource.map(resource).collect())
}

pub async fn create(call: &Call, request: CreateAclsRequest) -> CreateAclsResponse {
    let changes = request.creations.into_iter().map(|asked| {
        Ok(AccessChange::Acl(AclV1 {
            exists: true,
            resource_type: asked.resource_type,
            pattern: asked.resource_pattern_type,
            name: asked.resource_name.to_string(),
            principal: asked.principal.to_string(),
            host: asked.host.to_string(),
            operation: asked.operation,
            permission: asked.permission_type,
        }))
    });
    let results = super::alter(call, require(call, Operation::Alter), changes, false).await;
    let result =
        |(code, message)| AclCreationResult::default().with_error_code(code).with_error_message(message);
    CreateAclsResponse::default().with_results(results.iter().map(error_fields).map(result).collect())
}

pub async fn delete(call: &Call, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let ready = prepare_deletion(call, request.filters.len()).await;
    let image = call.shard.image();
    let (mut selections, mut room) = (Vec::new(), MAX_ITEMS_PER_COMMAND);
    for filter in request.filters {
        selections.push(match ready.clone().and_then(|()| read_filter(filter)) {
            Ok(filter) => fit(select(&image.acls, &filter).await, &mut room),
            Err(refusal) => Err(refusal),
        });
    }
    let doomed: IndexSet<&Acl> = selections.iter().flatten().flatten().copied().collect();
    let changes = doomed.iter().map(|&acl| Ok(AccessChange::Acl(AclV1::new(acl.clone(), false))));
    let results = super::alter(call, Ok(()), changes, false).await;

    let matching = |acl: &&Acl| {
        DeleteAclsMatchingAcl::default()
            .with_error_message(None)
            .with_resource_type(acl.resource_type.code())
            .with_resource_name(text(&acl.name))
            .with_pattern_type(acl.pattern.code())
            .with_principal(text(&acl.principal))
            .with_host(text(&acl.host))
            .with_operation(acl.operation.code())
            .with_permission_type(acl.permission.code())
    };
    // A removal fails only with its whole command.
    let removed = results.into_iter().collect::<Result<(), _>>();
    let result = |selection: &Result<Vec<&Acl>, Refusal>| {
        let outcome = removed.clone().and(selection.clone());
        let (code, message) = error_fields(&outcome);
        let acls = outcome.iter().flatten().map(matching).collect();
        DeleteAclsFilterResult::default()
            .with_error_code(code)
            .with_error_message(message)
            .with_matching_acls(acls)
    };
    DeleteAclsResponse::default().with_filter_results(selections.iter().map(result).collect())
}

/// Catches up with the controller, so that no filter misses an ACL that another broker has just made.
async fn prepare_deletion(call: &Call, filters: usize) -> Result<(), Refusal> {
    require(call, Operation::Alter)?;
    check_access_level(&call.shard.image())?;
    if filters > MAX_FILTERS {
        return Err(invalid_request(&format!("One request may have {MAX_FILTERS} filters.")));
    }
    decide(call, Command::AlterAccess { changes: Vec::new(), validate_only: false }, 0).await.map(drop)
}

fn fit<T>(selected: Vec<T>, room: &mut usize) -> Result<Vec<T>, Refusal> {
    *room = room.checked_sub(selected.len()).ok_or_else(|| {
        invalid_request(&format!("One request may remove {MAX_ITEMS_PER_COMMAND} ACLs: narrow the filter."))
    })?;
    Ok(selected)
}
