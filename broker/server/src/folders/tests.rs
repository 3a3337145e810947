use std::fs;
use std::path::{Path, PathBuf};

use millrace_state::metadata::stored::Stored;
use tempfile::TempDir;

use super::identity::IdentityV1;
use super::{Claim, FolderError, Folders};

fn open(dirs: &[&Path], node_id: Option<i32>) -> Result<Folders, FolderError> {
    let dirs: Vec<PathBuf> = dirs.iter().map(|&dir| dir.to_owned()).collect();
    stamp(Claim::new(&dirs, &dirs[0], node_id)?)
}

fn stamp(claim: Claim) -> Result<Folders, FolderError> {
    let cluster_id = claim.cluster_id.unwrap_or_else(millrace_wire::Id128::random);
    claim.stamp(cluster_id)
}

fn places() -> (TempDir, PathBuf, PathBuf) {
    let root = TempDir::new().unwrap();
    let (first, second) = (root.path().join("disk one/data"), root.path().join("second"));
    (root, first, second)
}

#[test]
fn keeps_its_ids_and_stamps_an_added_folder() {
    let (_root, first, second) = places();
    let Folders { cluster_id, log_dirs, .. } = open(&[&first], Some(7)).unwrap();
    let again = open(&[&second, &first], None).unwrap();
    assert_eq!((again.node_id, again.cluster_id, &again.log_dirs[1]), (7, cluster_id, &log_dirs[0]));
    assert_ne!(again.log_dirs[0].id, again.log_dirs[1].id);
}

#[test]
fn a_separate_metadata_folder_is_stamped_and_locked_but_holds_no_partitions() {
    let (_root, first, second) = places();
    let folders = Claim::new(std::slice::from_ref(&first), &second, None).and_then(stamp).unwrap();
    assert_eq!((folders.node_id, folders.log_dirs.len()), (1, 1));
    assert_eq!(folders.metadata, second.join("millrace-metadata"));
    assert!(matches!(open(&[&second], None), Err(FolderError::Locked { .. })));
    let cluster_id = folders.cluster_id;
    drop(folders);
    assert_eq!(open(&[&second], None).unwrap().cluster_id, cluster_id);
}

#[test]
fn refuses_the_folders_of_another_node_or_cluster_and_copies() {
    let (_root, first, second) = places();
    open(&[&first], Some(1)).unwrap();
    open(&[&second], Some(1)).unwrap();
    assert!(matches!(open(&[&first], Some(2)), Err(FolderError::OtherNode { found: 1, expected: 2, .. })));
    assert!(matches!(open(&[&first, &second], None), Err(FolderError::OtherCluster { .. })));
    fs::copy(first.join("millrace.id"), second.join("millrace.id")).unwrap();
    assert!(matches!(open(&[&first, &second], None), Err(FolderError::Copied { .. })));
}

#[test]
fn leaves_foreign_folders_untouched() {
    let (_root, first, second) = places();
    fs::create_dir_all(second.join("lost+found")).unwrap();
    fs::write(second.join(".DS_Store"), "").unwrap();
    fs::write(second.join("millrace.id.new"), "half").unwrap();
    fs::write(second.join("notes.txt"), "").unwrap();
    let refused = open(&[&first, &second], None);
    assert!(matches!(refused, Err(FolderError::NotEmpty { example, .. }) if example == "notes.txt"));
    fs::rename(second.join("notes.txt"), second.join("meta.properties")).unwrap();
    assert!(matches!(open(&[&first, &second], None), Err(FolderError::OfKafka { .. })));
    assert_eq!([&first, &second].map(|dir| fs::read_dir(dir).unwrap().count()), [0, 4]);

    fs::remove_file(second.join("meta.properties")).unwrap();
    assert_eq!(open(&[&first, &second], None).unwrap().log_dirs.len(), 2);
}

#[test]
fn refuses_repeated_nested_and_impossible_paths() {
    let (_root, first, second) = places();
    fs::create_dir_all(&first).unwrap();
    std::os::unix::fs::symlink(&first, &second).unwrap();
    assert!(matches!(open(&[&first, &second], None), Err(FolderError::ListedTwice { .. })));
    assert!(matches!(open(&[&first, &second.join("inner")], None), Err(FolderError::Nested { .. })));
    assert!(matches!(open(&[&second.join("inner"), &first], None), Err(FolderError::Nested { .. })));
    let file = first.join("file");
    fs::write(&file, "").unwrap();
    assert!(matches!(open(&[&file], None), Err(FolderError::NotAFolder { .. })));
    assert!(matches!(open(&[&file.join("below")], None), Err(FolderError::Unusable { .. })));
}

#[test]
fn refuses_an_identity_that_is_too_new_damaged_or_missing() {
    let (_root, first, _) = places();
    fs::create_dir_all(first.join("millrace-metadata")).unwrap();
    assert!(matches!(open(&[&first], None), Err(FolderError::IdentityMissing { .. })));

    let features = vec!["base-1".to_owned(), "time-travel".to_owned()];
    let mut bytes = Vec::new();
    IdentityV1 { cluster_id: [1; 16], node_id: 1, directory_id: [2; 16], features }.seal(&mut bytes);
    fs::write(first.join("millrace.id"), &bytes).unwrap();
    let refused = open(&[&first], None);
    assert!(matches!(refused, Err(FolderError::TooNew { feature, .. }) if feature.contains("time-travel")));

    bytes[20] ^= 1;
    fs::write(first.join("millrace.id"), &bytes).unwrap();
    assert!(matches!(open(&[&first], None), Err(FolderError::IdentityDamaged { .. })));
}
