//! `millrace acls`.

mod args;

use std::collections::BTreeSet;
use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
pub use args::Args;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};
use millrace_client::{Cluster, text};
use millrace_state::access::records::AclV1;
use millrace_state::access::{Acl, AclFilter, Operation, Permission, ResourceType};
use serde_json::{Value, json};

use crate::connect::check;
use crate::output::{Output, note, printable};

/// In a filter, the code that selects every value.
const ANY_CODE: i8 = 1;

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    let (heading, acls) = if args.add {
        let acls = args.additions()?;
        add(&mut args.connect.admin()?, &acls)?;
        ("Adding", acls)
    } else {
        let filters = args.filters()?;
        let cluster = &mut args.connect.admin()?;
        let acls = find(cluster, &filters)?;
        if args.remove {
            remove(cluster, &acls, args.force)?;
        }
        (if args.remove { "Removed" } else { "Current" }, acls)
    };
    if args.json {
        return Ok(out.json(acls.iter().map(acl_json).collect::<Value>())?);
    }
    Ok(print(heading, &acls, out)?)
}

fn add(cluster: &mut Cluster, acls: &BTreeSet<Acl>) -> Result<()> {
    let creation = |acl: &Acl| {
        AclCreation::default()
            .with_resource_type(acl.resource_type.code())
            .with_resource_name(text(&acl.name))
            .with_resource_pattern_type(acl.pattern.code())
            .with_principal(text(&acl.principal))
            .with_host(text(&acl.host))
            .with_operation(acl.operation.code())
            .with_permission_type(acl.permission.code())
    };
    let request = CreateAclsRequest::default().with_creations(acls.iter().map(creation).collect());
    let results = cluster.any()?.request(&request, 1..=3)?.results;
    results
        .iter()
        .try_for_each(|it| check(it.error_code, it.error_message.as_ref()))
        .context("cannot add ACLs")
}

fn find(cluster: &mut Cluster, filters: &[AclFilter]) -> Result<BTreeSet<Acl>> {
    let mut found = BTreeSet::new();
    for filter in filters {
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(filter.resource_type.map_or(ANY_CODE, ResourceType::code))
            .with_resource_name_filter(filter.name.as_deref().map(text))
            .with_pattern_type_filter(filter.pattern.code())
            .with_principal_filter(filter.principal.as_deref().map(text))
            .with_host_filter(filter.host.as_deref().map(text))
            .with_operation(filter.operation.map_or(ANY_CODE, Operation::code))
            .with_permission_type(filter.permission.map_or(ANY_CODE, Permission::code));
        let response = cluster.any()?.request(&request, 1..=3)?;
        check(response.error_code, response.error_message.as_ref()).context("cannot read ACLs")?;
        for resource in response.resources {
            for entry in resource.acls {
                let coded = AclV1 {
                    exists: true,
                    resource_type: resource.resource_type,
                    pattern: resource.pattern_type,
                    name: resource.resource_name.to_string(),
                    principal: entry.principal.to_string(),
                    host: entry.host.to_string(),
                    operation: entry.operation,
                    permission: entry.permission_type,
                };
                found.insert(
                    coded.acl().context("the broker has a kind of ACL that this release does not know")?,
                );
            }
        }
    }
    Ok(found)
}

/// Removes exactly what it has shown.
fn remove(cluster: &mut Cluster, acls: &BTreeSet<Acl>, force: bool) -> Result<()> {
    const FILTERS_PER_REQUEST: usize = 500;
    if acls.is_empty() {
        note!("warning: no ACL matches");
        return Ok(());
    }
    if !force {
        print("Matching", acls, &mut io::stderr())?;
        note!("Remove these ACLs? (y/n)");
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        let agrees = ["y", "yes"].contains(&answer.trim().to_lowercase().as_str());
        ensure!(agrees, "nothing was removed: answer y, or add --force");
    }
    let filter = |acl: &Acl| {
        DeleteAclsFilter::default()
            .with_resource_type_filter(acl.resource_type.code())
            .with_resource_name_filter(Some(text(&acl.name)))
            .with_pattern_type_filter(acl.pattern.code())
            .with_principal_filter(Some(text(&acl.principal)))
            .with_host_filter(Some(text(&acl.host)))
            .with_operation(acl.operation.code())
            .with_permission_type(acl.permission.code())
    };
    for filters in Vec::from_iter(acls.iter().map(filter)).chunks(FILTERS_PER_REQUEST) {
        let request = DeleteAclsRequest::default().with_filters(filters.to_vec());
        for result in cluster.any()?.request(&request, 1..=3)?.filter_results {
            let mut each = result.matching_acls.iter();
            check(result.error_code, result.error_message.as_ref())
                .and_then(|()| each.try_for_each(|it| check(it.error_code, it.error_message.as_ref())))
                .context("cannot remove ACLs")?;
        }
    }
    Ok(())
}

fn print(heading: &str, acls: &BTreeSet<Acl>, out: &mut impl Write) -> io::Result<()> {
    let acls = Vec::from_iter(acls);
    for acls in
        acls.chunk_by(|a, b| (a.resource_type, a.pattern, &a.name) == (b.resource_type, b.pattern, &b.name))
    {
        let (kind, name, pattern) =
            (acls[0].resource_type.name(), printable(&acls[0].name), acls[0].pattern.name());
        let resource = format!("ResourcePattern(resourceType={kind}, name={name}, patternType={pattern})");
        writeln!(out, "{heading} ACLs for resource `{resource}`:")?;
        for acl in acls {
            let (principal, host) = (printable(&acl.principal), printable(&acl.host));
            let (operation, permission) = (acl.operation.name(), acl.permission.name());
            writeln!(
                out,
                "\t(principal={principal}, host={host}, operation={operation}, permissionType={permission})"
            )?;
        }
        writeln!(out)?;
    }
    Ok(())
}

fn acl_json(acl: &Acl) -> Value {
    json!({
        "resource_type": acl.resource_type.name(),
        "name": acl.name,
        "pattern_type": acl.pattern.name(),
        "principal": acl.principal,
        "host": acl.host,
        "operation": acl.operation.name(),
        "permission": acl.permission.name(),
    })
}
