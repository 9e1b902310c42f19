//! A program's bytes, as `docs/transforms.md` gives them.

use shardstore_codec::{Codec, Element, decode, encode, encode_differences};

use super::{
    Error, Grid, MAX_ELEMENTS, MAX_INPUTS, MAX_RANK, MAX_STEPS, Operand, Order, Program, Step, Tile,
};
use crate::blocks::Method;
use crate::dtype::{Dtype, F32};

const MAX_CELLS: usize = 2 << 20;

const CUT_SHORT: Error = Error("it is cut short");
const OUT_OF_RANGE: Error = Error("a number is out of range");

struct Writer(Vec<u8>);

impl Writer {
    fn numbers(&mut self, numbers: &[usize]) {
        for &(mut number) in numbers {
            while number >= 0x80 {
                self.0.push(number as u8 | 0x80);
                number >>= 7;
            }
            self.0.push(number as u8);
        }
    }

    fn payload(&mut self, code: impl FnOnce(&mut Vec<u8>) -> Codec) {
        let mut payload = Vec::new();
        let codec = code(&mut payload);
        self.numbers(&[codec.byte().into(), payload.len()]);
        self.0.append(&mut payload);
    }

    fn factor(&mut self, code: u8, factor: f32) {
        self.0.push(code);
        self.0.extend(factor.to_le_bytes());
    }

    fn grid(&mut self, code: usize, grid: &Grid) {
        self.numbers(&[code, grid.cell_rows, grid.cell_columns, grid.rows_above]);
        let bytes: Vec<u8> = grid.numbers.iter().flat_map(|number| number.to_le_bytes()).collect();
        self.payload(|out| encode(&bytes, Element::F32, None, out));
    }
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn byte(&mut self) -> Result<u8, Error> {
        self.0.split_off_first().copied().ok_or(CUT_SHORT)
    }

    fn number(&mut self, least: usize, most: usize) -> Result<usize, Error> {
        let mut number = 0;
        for shift in [0, 7, 14, 21] {
            let byte = self.byte()?;
            number |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return (least..=most).contains(&number).then_some(number).ok_or(OUT_OF_RANGE);
            }
        }
        Err(OUT_OF_RANGE)
    }

    fn dtype(&mut self) -> Result<Dtype, Error> {
        Dtype::from_code(self.byte()?).ok_or(Error("a dtype is unknown"))
    }

    fn factor(&mut self) -> Result<f32, Error> {
        Ok(f32::from_le_bytes([self.byte()?, self.byte()?, self.byte()?, self.byte()?]))
    }

    fn payload(&mut self, len: usize) -> Result<Vec<u8>, Error> {
        let codec = Codec::from_byte(self.byte()?).ok_or(Error("a codec is unknown"))?;
        let payload_len = self.number(0, len)?;
        let payload = self.0.split_off(..payload_len).ok_or(CUT_SHORT)?;
        let mut bytes = vec![0; len];
        decode(codec, payload, len, &mut bytes).map_err(|_| Error("the side data is damaged"))?;
        Ok(bytes)
    }

    fn operand(&mut self) -> Result<Operand, Error> {
        let dtype = self.dtype()?;
        if matches!(dtype, Dtype::Blocks(_)) {
            return Err(Error("an input has a block type"));
        }
        let tiles = (0..self.number(0, Tile::MOST)?).map(|_| self.tile());
        Ok(Operand { dtype, tiles: tiles.collect::<Result<_, _>>()? })
    }

    fn tile(&mut self) -> Result<Tile, Error> {
        let (top, left) = (self.number(0, MAX_ELEMENTS)?, self.number(0, MAX_ELEMENTS)?);
        let (rows, columns) = (self.number(1, MAX_ELEMENTS)?, self.number(1, MAX_ELEMENTS)?);
        let transposed = self.number(0, 1)? == 1;
        let order = Order { ways: self.number(1, 4096)?, len: self.number(1, 4096)? };
        let rows_above = self.number(0, order.group() - 1)?;
        Ok(Tile { top, left, rows, columns, transposed, order, rows_above })
    }

    fn grid(&mut self, shape: (usize, usize)) -> Result<Grid, Error> {
        let (cell_rows, cell_columns) = (self.number(1, MAX_ELEMENTS)?, self.number(1, shape.1)?);
        let rows_above = self.number(0, cell_rows - 1)?;
        let mut grid = Grid { cell_rows, cell_columns, rows_above, numbers: Vec::new() };
        if grid.cells(shape) > MAX_CELLS {
            return Err(Error("a grid has too many cells"));
        }
        grid.numbers = F32.values(&self.payload(4 * grid.cells(shape))?);
        Ok(grid)
    }

    fn step(&mut self, shape: (usize, usize)) -> Result<Step, Error> {
        Ok(match self.byte()? {
            0 => Step::Load(self.number(0, MAX_INPUTS)?),
            1 => {
                Step::Product { left: self.number(0, MAX_INPUTS)?, rank: self.number(1, MAX_RANK)? }
            }
            2 => Step::RoundToF16,
            3 => Step::RoundToBf16,
            4 => Step::Add,
            5 => Step::Subtract,
            6 => Step::AddMultiple(self.factor()?),
            7 => Step::Scale(self.factor()?),
            8 => Step::MultiplyBy(self.grid(shape)?),
            9 => Step::DivideBy(self.grid(shape)?),
            10 => Step::Shift(self.grid(shape)?),
            11 => Step::Multiply,
            12 => Step::Root,
            13 => Step::Offset(self.factor()?),
            _ => return Err(Error("a step is unknown")),
        })
    }
}

impl Program {
    /// Reads a program that is to give `len` bytes.
    pub(super) fn read(bytes: &[u8], len: usize) -> Result<Self, Error> {
        let mut reader = Reader(bytes);
        let (dtype, columns) = (reader.dtype()?, reader.number(1, MAX_ELEMENTS)?);
        let elements = dtype.elements(len as u64) as usize;
        let whole = dtype.bytes(elements as u64) == len as u64 && elements.is_multiple_of(columns);
        if !whole || elements > MAX_ELEMENTS {
            return Err(Error("the length does not fit it"));
        }
        let shape = (elements / columns, columns);
        let operands = (0..reader.number(1, MAX_INPUTS)?).map(|_| reader.operand());
        let operands = operands.collect::<Result<_, _>>()?;
        let steps = (0..reader.number(1, MAX_STEPS)?).map(|_| reader.step(shape));
        let mut program = Self::new(dtype, shape, operands, steps.collect::<Result<_, _>>()?);
        if let Dtype::Blocks(kind) = dtype {
            let method = Method::ALL.get(usize::from(reader.byte()?));
            let method = method.filter(|method| method.suits(kind));
            program.method = *method.ok_or(Error("the method does not suit the dtype"))?;
            for (list, entries) in program.side.iter_mut().zip(program.method.entries(kind)) {
                if entries > 0 {
                    let bytes = reader.payload(2 * entries * (elements / kind.elements()))?;
                    list.extend(bytes.as_chunks().0.iter().map(|&word| u16::from_le_bytes(word)));
                }
            }
        }
        if reader.0.is_empty() { Ok(program) } else { Err(Error("bytes follow its end")) }
    }

    pub fn write(&self) -> Vec<u8> {
        let mut out = Writer(vec![self.dtype.code()]);
        out.numbers(&[self.shape.1, self.operands.len()]);
        for operand in &self.operands {
            out.numbers(&[operand.dtype.code().into(), operand.tiles.len()]);
            for tile in &operand.tiles {
                out.numbers(&[
                    tile.top,
                    tile.left,
                    tile.rows,
                    tile.columns,
                    tile.transposed.into(),
                ]);
                out.numbers(&[tile.order.ways, tile.order.len, tile.rows_above]);
            }
        }
        out.numbers(&[self.steps.len()]);
        for step in &self.steps {
            match *step {
                Step::Load(operand) => out.numbers(&[0, operand]),
                Step::Product { left, rank } => out.numbers(&[1, left, rank]),
                Step::RoundToF16 => out.numbers(&[2]),
                Step::RoundToBf16 => out.numbers(&[3]),
                Step::Add => out.numbers(&[4]),
                Step::Subtract => out.numbers(&[5]),
                Step::AddMultiple(factor) => out.factor(6, factor),
                Step::Scale(factor) => out.factor(7, factor),
                Step::MultiplyBy(ref grid) => out.grid(8, grid),
                Step::DivideBy(ref grid) => out.grid(9, grid),
                Step::Shift(ref grid) => out.grid(10, grid),
                Step::Multiply => out.numbers(&[11]),
                Step::Root => out.numbers(&[12]),
                Step::Offset(offset) => out.factor(13, offset),
            }
        }
        if let Dtype::Blocks(kind) = self.dtype {
            out.numbers(&[self.method as usize]);
            for (list, entries) in self.side.iter().zip(self.method.entries(kind)) {
                if entries > 0 {
                    let words: Vec<u8> = list.iter().flat_map(|word| word.to_le_bytes()).collect();
                    out.payload(|out| encode_differences(&words, out));
                }
            }
        }
        out.0
    }
}
