//! A source whose checksums all hold, and whose ids do not.

use shardstore_codec::Element;
use shardstore_fixtures::{noise, write_file};
use tempfile::TempDir;

use crate::catalog::Catalog;
use crate::format::record::{Header, Kind, Record};
use crate::format::segments::{Blob, ChunkRef, Segment, content_id};
use crate::write::{PackWriter, Writer};
use crate::{CommitOptions, CopyOptions, Error, Id, Revision, Settings, Store};

const LEN: usize = 1000;

struct Stores {
    folder: TempDir,
    source: Store,
    destination: Store,
}

impl Stores {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let open = |name| Store::open(folder.path().join(name), &Settings::default()).unwrap();
        Self { source: open("source"), destination: open("destination"), folder }
    }

    fn commit(&self, model: &str, files: &[&[u8]]) -> Revision {
        let folder = self.folder.path().join(model);
        for (bytes, name) in files.iter().zip('a'..) {
            write_file(&folder.join(name.to_string()), bytes);
        }
        self.source.commit(&folder, model, &CommitOptions::default()).unwrap();
        self.source.resolve(model).unwrap()
    }

    /// Gives the source the model `forged`, whose one file is `blob`.
    fn forge(&self, blob: Blob, mut records: Vec<Record>) {
        let mut manifest = (*self.commit("pattern", &[b"any"]).manifest).clone();
        let (file, table) = (&mut manifest.files[0], table_of(blob));
        (file.size, file.table) = (blob.len, Id::of(&table));
        file.content = content_id([(blob.len, blob.id)]);
        records.push(Record::of_metadata(Kind::Table(file.content), &table).unwrap());
        let writer = Writer::begin(&self.source.storage, "forging").unwrap();
        let mut packs = PackWriter::new(&self.source.storage);
        records.into_iter().for_each(|record| packs.push(record).unwrap());
        packs.flush().unwrap();
        writer.publish(&Revision::new("forged", &manifest).unwrap()).unwrap();
    }

    fn copy(&self, model: &str) -> crate::Result<()> {
        self.source.copy_to(&self.destination, model, &CopyOptions::default()).map(drop)
    }

    #[track_caller]
    fn assert_refused(&self, blob: Blob, cause: &str) {
        let error = self.copy("forged").unwrap_err();
        assert!(error.is_data_problem() && error.to_string().contains(cause), "{error}");
        assert!(matches!(self.destination.resolve("forged"), Err(Error::UnknownModel { .. })));
        let catalog = Catalog::open(&self.destination.storage).unwrap();
        assert_eq!(catalog.layouts(blob.id).unwrap(), []);
    }
}

fn table_of(blob: Blob) -> Vec<u8> {
    let mut table = Vec::new();
    Segment { offset: 0, blob, tensor: None }.write(&mut table);
    table
}

fn chunk(bytes: &[u8]) -> Record {
    Record::of_chunk(Id::of(bytes), bytes, Element::Byte, None).unwrap()
}

/// A blob whose list names two honest chunks in this order, and that list.
fn listed(order: [u64; 2]) -> (Blob, Vec<u8>, Vec<Record>) {
    let id = Id::of(&[noise(1, LEN), noise(2, LEN)].concat());
    let chunks = order.map(|seed| ChunkRef { id: Id::of(&noise(seed, LEN)), len: LEN as u32 });
    let list = Blob::encode_list(id, &chunks);
    let mut records = Vec::from(order.map(|seed| chunk(&noise(seed, LEN))));
    records.push(Record::of_metadata(Kind::List(id), &list).unwrap());
    (Blob { id, len: 2 * LEN as u64, list: Some(Id::of(&list)) }, list, records)
}

#[test]
fn what_is_made_this_way_and_true_is_taken() {
    let (stores, (blob, _, records)) = (Stores::new(), listed([1, 2]));
    stores.forge(blob, records);
    stores.copy("forged").unwrap();
    let (revision, mut bytes) = (stores.destination.resolve("forged").unwrap(), Vec::new());
    stores.destination.snapshot(&revision).unwrap().read_file("a", .., &mut bytes).unwrap();
    assert_eq!(Id::of(&bytes), blob.id);
}

#[test]
fn a_record_under_the_id_of_other_bytes_is_refused() {
    let (stores, id) = (Stores::new(), Id::of(&noise(1, LEN)));
    let other = chunk(&noise(2, LEN));
    let blob = Blob { id, len: LEN as u64, list: None };
    stores.forge(blob, vec![Record::new(Header { id, ..other.header }, other.payload)]);
    stores.assert_refused(blob, "no whole copy");
    assert_eq!(Catalog::open(&stores.destination.storage).unwrap().entries(id).unwrap(), []);
}

#[test]
fn a_known_chunk_under_another_length_is_refused() {
    let (stores, bytes) = (Stores::new(), noise(1, LEN));
    stores.commit("honest", &[&bytes]);
    stores.copy("honest").unwrap();
    let blob = Blob { id: Id::of(&bytes), len: LEN as u64 + 1, list: None };
    stores.forge(blob, Vec::new());
    stores.assert_refused(blob, "another length");
}

#[test]
fn a_list_of_other_chunks_is_refused() {
    let (stores, (blob, _, records)) = (Stores::new(), listed([2, 1]));
    stores.forge(blob, records);
    stores.assert_refused(blob, "its chunk list is false");
}

#[test]
fn a_false_list_that_came_earlier_as_a_file_is_refused() {
    let (stores, (blob, list, records)) = (Stores::new(), listed([2, 1]));
    stores.commit("carrier", &[&list, &table_of(blob), &noise(1, LEN), &noise(2, LEN)]);
    stores.copy("carrier").unwrap();
    stores.forge(blob, records);
    stores.assert_refused(blob, "its chunk list is false");
}
