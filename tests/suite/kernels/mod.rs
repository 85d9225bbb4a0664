//! Every operation of every back end, against a plain reference that shares no code with them.

mod attention;
mod blocks;
mod cpu;
mod cuda;
mod cuda_quantised;
mod draw;
mod fitted;
mod head;
mod launches;
mod linear;
mod quantised;
mod reference;
mod rig;
mod sequences;

tests![; linear::trials(), attention::trials(), head::trials(), draw::trials(), quantised::trials(), fitted::trials(), launches::trials(), cpu::trials(), cuda::trials(), cuda_quantised::trials()];
