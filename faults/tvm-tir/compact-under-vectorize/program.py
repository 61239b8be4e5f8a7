# schedule: {"do": "vectorize", "block": "Y", "nth": 0, "loop": -1, "number": 2}
# schedule: {"do": "compute_at", "block": "Q", "nth": 0, "loop": 0, "number": 1}
# pass: ["s_tir.CanonicalizeLoop", {}]
# pass: ["s_tir.LowerInitBlock", {}]
# pass: ["s_tir.PlanAndUpdateBufferAllocationLocation", {}]
# pass: ["s_tir.ConvertBlocksToOpaque", {}]
# pass: ["s_tir.CompactBufferAllocation", {}]
# pass: ["s_tir.LowerOpaqueBlock", {}]
# pass: ["tirx.FlattenBuffer", {}]
# pass: ["tirx.VectorizeLoop", {}]
# pass: ["tirx.MakePackedAPI", {}]
# pass: ["tirx.LowerTVMBuiltin", {}]
# pass: ["tirx.LowerIntrin", {}]

@T.prim_func(s_tir=True)
def main(Y: T.Buffer((2,), 'int32')):
    T.func_attr({'tirx.noalias': True})
    Q = T.sblock_alloc_buffer((2,), 'float32')
    for i in range(2):
        for j in range(2):
            with T.sblock('Q'):
                vi = T.axis.spatial(2, i)
                vj = T.axis.reduce(2, j)
                with T.init():
                    Q[vi] = T.float32(-3.4028234663852886e+38)
                Q[vi] = T.max(Q[vi], T.Cast('float32', vi))
    for i in range(2):
        with T.sblock('Y'):
            vi = T.axis.spatial(2, i)
            Y[vi] = T.Cast('int32', Q[vi])
