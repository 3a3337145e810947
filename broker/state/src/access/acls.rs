//! All ACLs, arranged so that a decision takes a few look-ups and no allocation.

use std::net::IpAddr;
use std::sync::Arc;

use imbl::OrdMap;

use super::{ANY, Acl, Hosts, Operation, PatternType, Permission, ResourceType};

const ANY_PRINCIPAL: &str = "User:*";

/// By resource name.
type Resources = OrdMap<String, Principals>;
/// By principal.
type Principals = OrdMap<String, Vec<Entry>>;

#[derive(Clone, Debug, PartialEq)]
struct Entry {
    acl: Arc<Acl>,
    hosts: Hosts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Allowed,
    Denied,
    /// No ACL bears on the resource, for anyone: `allow.everyone.if.no.acl.found` decides.
    NoAcls,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Acls {
    /// Holds no empty map or list.
    by_kind: OrdMap<(ResourceType, PatternType), Resources>,
    count: usize,
}

impl Acls {
    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Whether nothing has changed since one was cloned from the other. It may miss that they are equal.
    pub fn is_same(&self, other: &Self) -> bool {
        self.by_kind.ptr_eq(&other.by_kind)
    }

    /// In order, so those of one resource are adjacent.
    pub fn iter(&self) -> impl Iterator<Item = &Acl> {
        let principals = self.by_kind.values().flat_map(Resources::values);
        principals.flat_map(Principals::values).flatten().map(|entry| &*entry.acl)
    }

    /// The ACLs that have the same resource and principal as this one.
    pub fn alike(&self, acl: &Acl) -> impl Iterator<Item = &Acl> {
        let resources = self.by_kind.get(&(acl.resource_type, acl.pattern));
        let entries = resources.and_then(|resources| resources.get(&acl.name)?.get(&acl.principal));
        entries.into_iter().flatten().map(|entry| &*entry.acl)
    }

    pub fn contains(&self, acl: &Acl) -> bool {
        self.alike(acl).any(|other| other == acl)
    }

    pub fn insert(&mut self, acl: Acl) {
        let resources = self.by_kind.entry((acl.resource_type, acl.pattern)).or_default();
        let entries =
            resources.entry(acl.name.clone()).or_default().entry(acl.principal.clone()).or_default();
        if let Err(place) = entries.binary_search_by(|entry| (*entry.acl).cmp(&acl)) {
            entries.insert(place, Entry { hosts: Hosts::parse(&acl.host), acl: Arc::new(acl) });
            self.count += 1;
        }
    }

    pub fn remove(&mut self, acl: &Acl) {
        let kind = (acl.resource_type, acl.pattern);
        let Some(resources) = self.by_kind.get_mut(&kind) else { return };
        let Some(principals) = resources.get_mut(&acl.name) else { return };
        let Some(entries) = principals.get_mut(&acl.principal) else { return };
        self.count -= entries.extract_if(.., |entry| *entry.acl == *acl).count();
        if entries.is_empty() {
            principals.remove(&acl.principal);
        }
        if principals.is_empty() {
            resources.remove(&acl.name);
        }
        if resources.is_empty() {
            self.by_kind.remove(&kind);
        }
    }

    /// A denial outweighs any permission.
    pub fn allows(
        &self,
        principal: &str,
        host: IpAddr,
        operation: Operation,
        resource_type: ResourceType,
        name: &str,
    ) -> Verdict {
        let literal = self.by_kind.get(&(resource_type, PatternType::Literal));
        let named = literal.into_iter().flat_map(|literal| [literal.get(name), literal.get(ANY)]).flatten();
        let prefixed = self.by_kind.get(&(resource_type, PatternType::Prefixed));
        let mut verdict = Verdict::NoAcls;
        for principals in named.chain(prefixed.into_iter().flat_map(|prefixed| prefixes_of(name, prefixed))) {
            if verdict == Verdict::NoAcls {
                verdict = Verdict::Denied;
            }
            for acl in bearing_on(principals, principal, host) {
                match acl.permission {
                    Permission::Deny if is_named_by(operation, acl) => return Verdict::Denied,
                    Permission::Allow if is_granted_by(operation, acl) => verdict = Verdict::Allowed,
                    _ => {}
                }
            }
        }
        verdict
    }

    /// Whether an ACL allows the operation on some resource of the type, and no denial covers all of those.
    pub fn allows_some(
        &self,
        principal: &str,
        host: IpAddr,
        operation: Operation,
        resource_type: ResourceType,
    ) -> bool {
        let of = |pattern| self.by_kind.get(&(resource_type, pattern));
        let (literal, prefixed) = (of(PatternType::Literal), of(PatternType::Prefixed));
        let has = |principals: &Principals, permission| {
            let mut acls = bearing_on(principals, principal, host);
            acls.any(|acl| acl.permission == permission && is_named_by(operation, acl))
        };
        let denies = |principals: &Principals| has(principals, Permission::Deny);
        if literal.and_then(|literal| literal.get(ANY)).is_some_and(denies) {
            return false;
        }
        literal.into_iter().chain(prefixed).flatten().any(|(name, principals)| {
            has(principals, Permission::Allow)
                && !denies(principals)
                && !prefixed.is_some_and(|prefixed| prefixes_of(name, prefixed).any(denies))
        })
    }
}

fn bearing_on<'a>(
    principals: &'a Principals,
    principal: &str,
    host: IpAddr,
) -> impl Iterator<Item = &'a Acl> {
    let entries = [principals.get(principal), principals.get(ANY_PRINCIPAL)].into_iter().flatten().flatten();
    entries.filter(move |entry| entry.hosts.contains(host)).map(|entry| &*entry.acl)
}

fn is_named_by(operation: Operation, acl: &Acl) -> bool {
    acl.operation == operation || acl.operation == Operation::All
}

/// Whoever may use or change a thing may also see it.
fn is_granted_by(operation: Operation, acl: &Acl) -> bool {
    use Operation::{Alter, AlterConfigs, Delete, Describe, DescribeConfigs, Read, Write};
    is_named_by(operation, acl)
        || matches!(
            (operation, acl.operation),
            (Describe, Read | Write | Delete | Alter) | (DescribeConfigs, AlterConfigs)
        )
}

/// The resources whose names begin `name`, longest first.
fn prefixes_of<'a>(name: &'a str, resources: &'a Resources) -> impl Iterator<Item = &'a Principals> {
    let mut rest = name;
    std::iter::from_fn(move || {
        while !rest.is_empty() {
            let (nearest, principals) = resources.get_prev(rest)?;
            // No prefix of `rest` is longer than what it shares with the greatest name that is not above it.
            let shared = nearest.bytes().zip(rest.bytes()).take_while(|(a, b)| a == b).count();
            let is_prefix = shared == nearest.len();
            rest = &rest[..rest.floor_char_boundary(shared.saturating_sub(usize::from(is_prefix)))];
            if is_prefix {
                return Some(principals);
            }
        }
        None
    })
}
