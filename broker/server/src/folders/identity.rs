//! The file that says whose a folder is.

use std::path::Path;
use std::{fs, io};

use millrace_state::metadata::stored::{DecodeError, Stored};
use millrace_wire::Id128;
use rkyv::{Archive, Deserialize, Serialize};

use super::{FolderError, replace_file};

pub(super) const IDENTITY_FILE: &str = "millrace.id";
/// What a release must understand to use a folder. A release that stores something which older ones
/// would misread adds a name here first.
const FEATURES: &[&str] = &["base-1", JOURNAL];
/// Listed only while the folder may have a journal.
const JOURNAL: &str = "journal-1";

#[derive(Archive, Serialize, Deserialize)]
pub(super) struct IdentityV1 {
    pub cluster_id: [u8; 16],
    pub node_id: i32,
    pub directory_id: [u8; 16],
    pub features: Vec<String>,
}

impl Stored for IdentityV1 {
    const TAG: (u16, u16) = (100, 1);
}

#[derive(Debug)]
pub(super) struct Identity {
    pub cluster_id: Id128,
    pub node_id: i32,
    pub directory_id: Id128,
    pub needs_journal: bool,
}

impl Identity {
    pub fn read(folder: &Path) -> Result<Option<Self>, FolderError> {
        let path = folder.join(IDENTITY_FILE);
        let bytes = match fs::read(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            result => result.map_err(FolderError::unusable(&path))?,
        };
        let too_new = |feature| FolderError::TooNew { path: folder.to_owned(), feature };
        let (stored, _) = IdentityV1::open(&bytes).map_err(|cause| match cause {
            DecodeError::Unknown { kind, version } if kind == IdentityV1::TAG.0 => {
                too_new(format!("version {version} of {IDENTITY_FILE}"))
            }
            cause => FolderError::IdentityDamaged { path, cause: cause.to_string() },
        })?;
        if let Some(feature) = stored.features.iter().find(|feature| !FEATURES.contains(&feature.as_str())) {
            return Err(too_new(format!("the feature {feature:?}")));
        }
        let (cluster_id, directory_id) = (Id128(stored.cluster_id), Id128(stored.directory_id));
        let needs_journal = stored.features.iter().any(|feature| feature == JOURNAL);
        Ok(Some(Self { cluster_id, node_id: stored.node_id, directory_id, needs_journal }))
    }

    /// Returns the directory id.
    pub fn write(self, folder: &Path) -> Result<Id128, FolderError> {
        let stored = IdentityV1 {
            cluster_id: self.cluster_id.0,
            node_id: self.node_id,
            directory_id: self.directory_id.0,
            features: FEATURES
                .iter()
                .filter(|&&it| it != JOURNAL || self.needs_journal)
                .map(|&it| it.to_owned())
                .collect(),
        };
        let mut bytes = Vec::new();
        stored.seal(&mut bytes);
        replace_file(folder, IDENTITY_FILE, &bytes).map_err(FolderError::unusable(folder))?;
        Ok(self.directory_id)
    }
}
