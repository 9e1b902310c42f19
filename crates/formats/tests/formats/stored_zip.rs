//! The plainest zip that holds the given entries: stored, with no ZIP64 records and no checksums.

pub fn write(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let (mut file, mut directory) = (Vec::new(), Vec::new());
    for (name, bytes) in entries {
        let name = name.as_bytes();
        let size = (bytes.len() as u32).to_le_bytes();
        let offset = (file.len() as u32).to_le_bytes();
        let name_length = (name.len() as u16).to_le_bytes();
        let fields = [&[0; 14][..], &size, &size, &name_length, &[0; 2]].concat();
        directory.extend([&b"PK\x01\x02\0\0"[..], &fields, &[0; 10], &offset, name].concat());
        file.extend([&b"PK\x03\x04"[..], &fields, name, bytes].concat());
    }
    let count = (entries.len() as u16).to_le_bytes();
    let [size, offset] = [directory.len(), file.len()].map(|bytes| (bytes as u32).to_le_bytes());
    [&file[..], &directory, b"PK\x05\x06\0\0\0\0", &count, &count, &size, &offset, &[0; 2]].concat()
}
