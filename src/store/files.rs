//! Private files, file locks, and telling whether a path still leads to the file that was opened.

use std::fs::{self, File, Metadata, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

pub(super) fn create_private_dir(path: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

pub(super) fn open_private_file(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.read(true).write(true).create(true).truncate(false).open(path)
}

pub(super) fn remove_if_present(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

/// Whether the process whose file this is still runs.
pub(super) fn is_held(file: &Path) -> bool {
    match File::open(file) {
        Ok(file) => file.try_lock_shared().is_err(),
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}

/// Tells a file from a later one of the same name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    #[cfg(unix)]
    fn of(metadata: &Metadata) -> FileId {
        use std::os::unix::fs::MetadataExt;
        FileId { device: metadata.dev(), inode: metadata.ino() }
    }

    /// Windows lets nobody delete an open database, so the whole directory cannot be replaced there.
    #[cfg(not(unix))]
    fn of(_: &Metadata) -> FileId {
        FileId { device: 0, inode: 0 }
    }

    pub fn at(path: &Path) -> Option<FileId> {
        fs::metadata(path).ok().as_ref().map(FileId::of)
    }
}

/// A file that is locked until this is dropped, or the process ends.
pub(super) struct LockedFile {
    path: PathBuf,
    id: FileId,
    _file: File,
}

impl LockedFile {
    fn new(path: PathBuf, file: File) -> io::Result<LockedFile> {
        Ok(LockedFile { path, id: FileId::of(&file.metadata()?), _file: file })
    }

    pub fn lock(path: PathBuf) -> io::Result<LockedFile> {
        let file = open_private_file(&path)?;
        file.lock()?;
        LockedFile::new(path, file)
    }

    /// `None` if someone else holds the lock.
    pub fn try_lock(path: PathBuf) -> io::Result<Option<LockedFile>> {
        let file = open_private_file(&path)?;
        match file.try_lock() {
            Ok(()) => LockedFile::new(path, file).map(Some),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Whether the file has been deleted or replaced, so that other processes no longer see the lock.
    pub fn is_lost(&self) -> bool {
        FileId::at(&self.path) != Some(self.id)
    }
}
