//! What the cluster keeps of each SCRAM user's password.

use std::fmt;
use std::sync::Arc;

use imbl::OrdMap;

use super::coded;

pub const MIN_ITERATIONS: u32 = 4096;
pub const MAX_ITERATIONS: u32 = 16_384;

coded! {
    ScramMechanism {
        Sha256 = 1 "SCRAM-SHA-256",
        Sha512 = 2 "SCRAM-SHA-512",
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct ScramCredential {
    pub salt: Vec<u8>,
    pub stored_key: Vec<u8>,
    pub server_key: Vec<u8>,
    pub iterations: u32,
}

impl fmt::Debug for ScramCredential {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("ScramCredential").field("iterations", &self.iterations).finish_non_exhaustive()
    }
}

type Credentials = Vec<(ScramMechanism, Arc<ScramCredential>)>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ScramUsers {
    /// Each list is sorted, and none is empty.
    by_name: OrdMap<String, Credentials>,
}

impl ScramUsers {
    pub fn len(&self) -> usize {
        self.by_name.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(String::as_str)
    }

    /// Empty for an unknown user.
    pub fn of(&self, user: &str) -> &[(ScramMechanism, Arc<ScramCredential>)] {
        self.by_name.get(user).map_or(&[], Vec::as_slice)
    }

    pub fn get(&self, user: &str, mechanism: ScramMechanism) -> Option<&Arc<ScramCredential>> {
        self.of(user).iter().find(|(it, _)| *it == mechanism).map(|(_, credential)| credential)
    }

    /// `None` removes the credential.
    pub fn set(&mut self, user: String, mechanism: ScramMechanism, credential: Option<ScramCredential>) {
        let mut credentials = self.by_name.remove(&user).unwrap_or_default();
        credentials.retain(|(it, _)| *it != mechanism);
        credentials.extend(credential.map(|credential| (mechanism, Arc::new(credential))));
        credentials.sort_by_key(|(mechanism, _)| *mechanism);
        if !credentials.is_empty() {
            self.by_name.insert(user, credentials);
        }
    }
}
