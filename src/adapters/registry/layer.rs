//! One pass through a layer's archive, as it arrives.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader, Read};

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};
use tar::EntryType;
use tokio::sync::mpsc;

use super::Fault;
use super::blob::Download;
use super::file_system::{Entry, Listing, normal};
use crate::adapters::http::explain;

pub(super) const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Debug, Default)]
pub(super) struct Scan {
    pub listing: Listing,
    /// Of the wanted names that are files, and small enough.
    pub contents: BTreeMap<String, Vec<u8>>,
}

pub(super) async fn scan(
    mut download: Download<'_>,
    wanted: BTreeSet<String>,
) -> Result<Scan, Fault> {
    let (sender, receiver) = mpsc::channel(4);
    let feed = async move {
        // The archive may end before the blob does, and only the whole blob proves its digest.
        while let Some(chunk) = download.chunk().await? {
            drop(sender.send(chunk).await);
        }
        Ok(())
    };
    let read = async {
        let read = tokio::task::spawn_blocking(move || {
            read_archive(
                ChunkReader {
                    receiver,
                    chunk: Bytes::new(),
                },
                &wanted,
            )
        })
        .await;
        read.unwrap_or_else(|error| Err(error.into()))
            .map_err(|error| Fault::Content(format!("a layer cannot be read: {}", explain(&error))))
    };
    futures::future::try_join(feed, read)
        .await
        .map(|((), scan)| scan)
}

fn read_archive(blob: impl Read, wanted: &BTreeSet<String>) -> io::Result<Scan> {
    let mut scan = Scan::default();
    for item in tar::Archive::new(decompressed(blob)?).entries()? {
        let mut item = item?;
        let name = normal(&String::from_utf8_lossy(&item.path_bytes()));
        let target =
            || String::from_utf8_lossy(&item.link_name_bytes().unwrap_or_default()).into_owned();
        let entry = match item.header().entry_type() {
            EntryType::Directory => Entry::Folder,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                Entry::File { size: item.size() }
            }
            EntryType::Symlink => Entry::SymbolicLink(target()),
            EntryType::Link => Entry::HardLink(target()),
            _ => Entry::Special,
        };
        if matches!(
            entry,
            Entry::File {
                size: ..=MAX_FILE_BYTES
            }
        ) && wanted.contains(&name)
        {
            let mut content = Vec::new();
            item.read_to_end(&mut content)?;
            scan.contents.insert(name.clone(), content);
        }
        scan.listing.add(&name, entry);
    }
    Ok(scan)
}

/// Goes by the first bytes, as runtimes do: media types are sometimes wrong.
fn decompressed<'a>(mut blob: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut magic = Vec::new();
    blob.by_ref().take(4).read_to_end(&mut magic)?;
    let whole = BufReader::new(io::Cursor::new(magic.clone()).chain(blob));
    Ok(match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(whole)),
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => Box::new(Zstd {
            source: whole,
            frame: FrameDecoder::new(),
        }),
        _ => Box::new(whole),
    })
}

/// ruzstd's own reader stops after one frame, and a zstd:chunked layer has one for each file.
struct Zstd<R> {
    source: R,
    frame: FrameDecoder,
}

impl<R: BufRead> Read for Zstd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.frame.can_collect() == 0 {
            if !self.frame.is_finished() {
                self.frame
                    .decode_blocks(&mut self.source, BlockDecodingStrategy::UptoBlocks(1))
                    .map_err(io::Error::other)?;
            } else if self.source.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                match self.frame.reset(&mut self.source) {
                    Err(FrameDecoderError::ReadFrameHeaderError(
                        ReadFrameHeaderError::SkipFrame { length, .. },
                    )) => {
                        io::copy(
                            &mut self.source.by_ref().take(length.into()),
                            &mut io::sink(),
                        )?;
                    }
                    other => other.map_err(io::Error::other)?,
                }
            }
        }
        self.frame.read(buffer)
    }
}

/// Chunks from the runtime, for a reader that blocks.
struct ChunkReader {
    receiver: mpsc::Receiver<Bytes>,
    chunk: Bytes,
}

impl Read for ChunkReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            let Some(next) = self.receiver.blocking_recv() else {
                return Ok(0);
            };
            self.chunk = next;
        }
        self.chunk
            .split_to(buffer.len().min(self.chunk.len()))
            .as_ref()
            .read(buffer)
    }
}
